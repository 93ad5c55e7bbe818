#include "cc/cpu/instruction_set.h"

#include <cstdlib>

#include "cc/core/error.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace tfsc::cpu {

extern const InstructionSet kBaseline, kAvx2, kAvx512, kAvx512Bf16;  // in simd/
extern const IntegerKernels *const kAvx512Dots, *const kAvx2Dots, *const kNeonDots;

[[maybe_unused]] static InstructionSet WithDots(InstructionSet set, const char* name,
                                                const IntegerKernels* int8) {
  set.name = name;
  set.int8 = int8;
  return set;
}

static std::vector<const InstructionSet*> Detect() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  // Every processor with AVX2 also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      if (__builtin_cpu_supports("avx512vnni")) {
        // On Intel's processors, that instruction is no faster than two FMAs.
        if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
          sets.push_back(&kAvx512Bf16);
        }
        static const InstructionSet with_dots = WithDots(kAvx512, "avx512vnni", kAvx512Dots);
        sets.push_back(&with_dots);
      }
      sets.push_back(&kAvx512);
    }
#ifdef TFSC_HAS_AVX_VNNI
    if (unsigned a, b, c, d; __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1 << 4)) {
      static const InstructionSet with_dots = WithDots(kAvx2, "avxvnni", kAvx2Dots);
      sets.push_back(&with_dots);
    }
#endif
    sets.push_back(&kAvx2);
  }
#endif
#ifdef __aarch64__
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
    static const InstructionSet with_dots = WithDots(kBaseline, "neondot", kNeonDots);
    sets.push_back(&with_dots);
  }
#endif
  sets.push_back(&kBaseline);
  return sets;
}

std::vector<const InstructionSet*> AvailableInstructionSets() {
  static const std::vector<const InstructionSet*> sets = Detect();
  return sets;
}

const InstructionSet& InstructionSetNamed(const std::string& name) {
  std::string names;
  for (const InstructionSet* set : AvailableInstructionSets()) {
    if (name == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  Fail("TFSC_INSTRUCTION_SET: is \"", name, "\", but this processor has ", names, ".");
}

const InstructionSet& DefaultInstructionSet() {
  static const char* const forced = std::getenv("TFSC_INSTRUCTION_SET");
  static const InstructionSet& chosen =
      forced && *forced ? InstructionSetNamed(forced) : *AvailableInstructionSets().front();
  return chosen;
}

}  // namespace tfsc::cpu
