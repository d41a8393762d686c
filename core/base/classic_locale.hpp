#pragma once

#include <clocale>

namespace looptap::base {

/// While it lives, this thread's calls of the C library, such as printf and fnmatch, ignore the
/// locale that the program has set.
class ClassicLocale {
 public:
  ClassicLocale() : before_(uselocale(classic())) {}
  ClassicLocale(const ClassicLocale&) = delete;
  ClassicLocale& operator=(const ClassicLocale&) = delete;
  ~ClassicLocale() { uselocale(before_); }

 private:
  static locale_t classic() {
    static auto* const locale = newlocale(LC_ALL_MASK, "C", nullptr);
    return locale;
  }

  locale_t before_;
};

}  // namespace looptap::base
