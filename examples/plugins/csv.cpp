// A trace handler that writes the spans of each window as a table.
#include <looptap/plugin/files.hpp>

namespace {

/// In quotes, and with nothing at its start that a spreadsheet would run as a formula.
std::string cell(std::string_view text) {
  std::string result = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : text) result.append(c == '"' ? 2 : 1, c);
  return result + '"';
}

struct Csv : looptap::FileHandler {
  Csv() : FileHandler("csv", ".csv") {}

  static void describe(looptap::Spec<Csv>& spec) {
    spec.summary("Writes the spans of each window as a CSV file.");
    describe_files(spec);
  }

  void begin_file() override {
    write("step,warmup,thread,name,category,begin_ns,duration_ns,self_ns\n");
  }

  void on_records(const looptap::Records& records) override {
    using std::to_string;
    for (const looptap::Record span : records) {
      if (!span.is_span()) continue;
      write(to_string(span.batch()) + (span.is_warmup() ? ",1," : ",0,") +
            to_string(span.thread()) + ',' + cell(span.name()) + ',' + cell(span.category()) + ',' +
            to_string(span.begin_ns()) + ',' + to_string(span.duration_ns()) + ',' +
            to_string(span.self_ns()) + '\n');
    }
  }
};

}  // namespace

LOOPTAP_PLUGIN(Csv, "csv")
