// Which settings make a window.

#include <algorithm>

#include "base/dims.h"
#include "base/fail.h"
#include "serrate/model.h"

namespace serrate {

void Window::check() const {
  const auto is_length = [](int64_t length) { return length >= 1 && length <= INT32_MAX; };
  if (size.empty() || size.size() >= max_rank || !std::all_of(size.begin(), size.end(), is_length)) {
    fail(ErrorKind::value, "expected a window size of one or more positive lengths, got {}", shape_text(size));
  }
  if (!(overlap >= 0 && overlap < 1)) fail(ErrorKind::value, "expected an overlap from 0 to under 1, got {}", overlap);
  if (blend != "constant" && blend != "gaussian") {
    fail(ErrorKind::value, R"(expected blend "constant" or "gaussian", got "{}")", blend);
  }
  const auto* voxels = std::get_if<int64_t>(&margin);
  const auto* word = std::get_if<std::string>(&margin);
  if ((voxels != nullptr && *voxels < 0) || (word != nullptr && *word != "auto")) {
    fail(ErrorKind::value, R"(expected a margin of 0 or more voxels, or "auto", got {})",
         word != nullptr ? '"' + *word + '"' : std::to_string(*voxels));
  }
}

}  // namespace serrate
