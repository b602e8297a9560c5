// Every kernel, once: for the fatbin, the host's table and the simulator.
#pragma once

#include "plugins/cuda/kernels/detection_parameters.hpp"
#include "plugins/cuda/kernels/parameters.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): `body` is a template.
// A kernel that computes in float32, once for each type that it may find in memory.
#define STEPDOWN_STORED_KERNELS(X, name, Parameters, body) \
  X(name##_f32, Parameters, (body<float>))                 \
  X(name##_f16, Parameters, (body<__half>))                \
  X(name##_bf16, Parameters, (body<__nv_bfloat16>))
// NOLINTEND(bugprone-macro-parentheses)

// X(name, parameters, what it calls). The suffix is a type, or a width. Kernels that come in f32
// and f64 compute in that type, and take the narrower ones too.
#define STEPDOWN_KERNELS(X)                                                              \
  X(elementwise_f32, Elementwise, elementwise<float>)                                    \
  X(elementwise_f64, Elementwise, elementwise<double>)                                   \
  X(elementwise_i64, Elementwise, elementwise<std::int64_t>)                             \
  X(elementwise_u64, Elementwise, elementwise<std::uint64_t>)                            \
  X(reduce_f32, Rows, reduce<float>)                                                     \
  X(reduce_f64, Rows, reduce<double>)                                                    \
  X(reduce_i64, Rows, reduce<std::int64_t>)                                              \
  X(reduce_u64, Rows, reduce<std::uint64_t>)                                             \
  X(transpose_1, Transpose, transpose<std::uint8_t>)                                     \
  X(transpose_2, Transpose, transpose<std::uint16_t>)                                    \
  X(transpose_4, Transpose, transpose<std::uint32_t>)                                    \
  X(transpose_8, Transpose, transpose<std::uint64_t>)                                    \
  X(gather_1, Gather, gather<std::uint8_t>)                                              \
  X(gather_2, Gather, gather<std::uint16_t>)                                             \
  X(gather_4, Gather, gather<std::uint32_t>)                                             \
  X(gather_8, Gather, gather<std::uint64_t>)                                             \
  X(scatter_f32, Gather, scatter<float>)                                                 \
  X(scatter_f64, Gather, scatter<double>)                                                \
  X(normalise_f32, Rows, normalise<float>)                                               \
  X(normalise_f64, Rows, normalise<double>)                                              \
  X(pool_f32, Window, pool<float>)                                                       \
  X(pool_f64, Window, pool<double>)                                                      \
  X(depthwise_f32, Window, depthwise<float>)                                             \
  X(depthwise_f64, Window, depthwise<double>)                                            \
  X(im2col_f32, Window, im2col<float>)                                                   \
  X(im2col_f64, Window, im2col<double>)                                                  \
  X(col2im_f32, Window, col2im<float>)                                                   \
  X(col2im_f64, Window, col2im<double>)                                                  \
  X(recur_f32, Recurrence, recur)                                                        \
  X(sort_keys, SortKeys, make_sort_keys)                                                 \
  X(merge_runs, MergeRuns, merge_sorted_runs)                                            \
  X(gather_elements, GatherElements, gather_by_element)                                  \
  X(scatter_elements_f32, ScatterElements, scatter_sorted<float>)                        \
  X(scatter_elements_f64, ScatterElements, scatter_sorted<double>)                       \
  X(scatter_elements_i64, ScatterElements, scatter_sorted<std::int64_t>)                 \
  X(scatter_elements_u64, ScatterElements, scatter_sorted<std::uint64_t>)                \
  X(suppress_boxes_f32, SuppressBoxes, suppress_boxes)                                   \
  X(resample_f32, Resample, resample)                                                    \
  X(sample_points_f32, SamplePoints, sample_points)                                      \
  X(roi_align_f32, RoiAlign, align_regions)                                              \
  X(fourier_pass_f32, FourierPass, join_transforms)                                      \
  X(rotary_f32, Rotary, rotate)                                                          \
  X(small_copies, SmallCopies, copy_pieces)                                              \
  X(patches_2, Patches, copy_patches<std::uint16_t>)                                     \
  X(patches_4, Patches, copy_patches<std::uint32_t>)                                     \
  X(patches_16, Patches, copy_patches<WholeVector>)                                      \
  STEPDOWN_STORED_KERNELS(X, sum, FixedForm, sum_alone)                                  \
  STEPDOWN_STORED_KERNELS(X, sum_clip, FixedForm, sum_then_clip)                         \
  STEPDOWN_STORED_KERNELS(X, sum_gelu, FixedForm, sum_then_gelu)                         \
  STEPDOWN_STORED_KERNELS(X, sum_swish, FixedForm, sum_then_swish)                       \
  STEPDOWN_STORED_KERNELS(X, elementwise_vectors, Elementwise, elementwise_vectors)      \
  STEPDOWN_STORED_KERNELS(X, short_rows, ShortRows, normalise_short_rows)                \
  STEPDOWN_STORED_KERNELS(X, plane_window, PlaneWindow, plane_window_of_elements)        \
  STEPDOWN_STORED_KERNELS(X, plane_window_vectors, PlaneWindow, plane_window_of_vectors) \
  STEPDOWN_STORED_KERNELS(X, block_product, BlockProduct, multiply_blocks)               \
  STEPDOWN_STORED_KERNELS(X, block_rows, BlockRows, dequantise_rows)                     \
  STEPDOWN_STORED_KERNELS(X, attention_32, Attention, attend_32)                         \
  STEPDOWN_STORED_KERNELS(X, attention_64, Attention, attend_64)                         \
  STEPDOWN_STORED_KERNELS(X, attention_128, Attention, attend_128)
