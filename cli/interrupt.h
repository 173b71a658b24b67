#pragma once

#include <stop_token>

namespace serrate::cli {

/// From now on Ctrl-C, SIGTERM and SIGHUP request a stop from this source instead of ending the process, so
/// that no file is left half written. Call it once.
void stop_on_signals(const std::stop_source& source);

}  // namespace serrate::cli
