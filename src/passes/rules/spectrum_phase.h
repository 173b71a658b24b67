#pragma once

#include "passes/pattern.h"

namespace serrate::passes {

/// Gives a negative real bin of a spectrum the phase π, as PyTorch does.
///
/// PyTorch exports `angle` with a test for `imaginary > 0`, which gives -π for an exact 0. That is what the first and
/// the last bin of a real signal have here, while other runtimes leave rounding noise that mostly passes the test. A
/// vocoder that was trained on π gives distorted sound for -π.
Rule spectrum_phase_rule();

}  // namespace serrate::passes
