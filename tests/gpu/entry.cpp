// The main() of a test program whose code shares a unit with others. PROGRAM names its function.
int PROGRAM(int argc, char** argv);

int main(int argc, char** argv) { return PROGRAM(argc, argv); }
