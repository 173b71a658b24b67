#pragma once

namespace serrate {

/// Sets how many threads Serrate computes on. The default is `OMP_NUM_THREADS`, or else every available core.
/// More threads than twice the cores, or than 16 if that is more, are never started.
void set_threads(int count);
int get_threads();

}  // namespace serrate
