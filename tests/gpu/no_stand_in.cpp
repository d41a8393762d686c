// Takes the stand-in's place in a program that trains on a real device, or on the CPU alone.
#include "stand_in.hpp"

void stand_in::set_speed(Speed /*speed*/) {}
stand_in::Counters stand_in::counters() { return {}; }
void stand_in::set_capturing(bool /*is_capturing*/) {}
