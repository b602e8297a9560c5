// Damage in a JPEG that the decoder lets pass.
#pragma once

#include <string_view>

namespace stepdown::tools {

// Whether a scan has fewer restart markers than its size calls for, or a channel has no scan. stb
// then reports success, and leaves the pixels that it didn't reach uninitialised.
bool is_jpeg_incomplete(std::string_view contents);

}  // namespace stepdown::tools
