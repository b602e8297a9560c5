// What the rogue plugin named "touchy" does when its input starts with one of these.
#pragma once

inline constexpr float kCrash = 101;
inline constexpr float kHang = 102;
inline constexpr float kFail = 103;
inline constexpr float kRunOutOfMemory = 104;
inline constexpr float kBeLost = 105;
inline constexpr float kDawdle = 106;    // Short kernels, for a second and a half.
inline constexpr float kNeverEnd = 107;  // Short kernels, until it is stopped.
