// Only experiments give this cause: see experiments/compiler_stages.cc.
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::compile_stage {
namespace {

constexpr std::string_view kExplanation = R"(
A run under `torch.compile` gives other values than the same command does uncompiled.

Only `investigate` and `bisect` find it. They name the first stage that brings the difference, and an option or a
decomposition without which it goes, if they find one. The stage is where to look, and the fault may be in code that
only runs there:

| stage | back end | look at |
| --- | --- | --- |
| `dynamo` | `eager` | code that asks `is_compiling()`, side effects, and values that were taken for constants |
| `aot_autograd` | `aot_eager` | a custom operator's backward, its fake kernel, and mutations that it does not declare |
| `decompositions` | `aot_eager_decomp_partition` | the decomposition that is named, and who registered it |
| `inductor` | `inductor` | custom passes and lowerings, and the option that is named |
| `backend` | any other | that back end |
)";

}  // namespace

Rule rule() { return {Cause::compile_stage, kExplanation}; }

}  // namespace traindiff::rules::compile_stage
