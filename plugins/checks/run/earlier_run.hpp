#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct EarlierRun : RunRule {
  static void describe(Spec<EarlierRun>& spec) {
    spec.summary("The folder also holds an earlier run.");
    spec.rule("earlier_run", Severity::note)
        .explanation(
            "The folder has traces of an earlier run that this one did not resume. The report "
            "leaves them out.")
        .wrong(R"(
run_name: baseline
if_exists: resume  # but the program starts from step 0)")
        .right(R"(
run_name: baseline
if_exists: overwrite)");
  }

  void judge() override {
    if (facts("run").at(0).at("has_earlier_run") == true)
      report(
          {"the folder also holds an earlier run, which this one did not resume; the report leaves "
           "it out"});
  }
};

}  // namespace looptap::checks
