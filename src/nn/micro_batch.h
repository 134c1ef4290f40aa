#pragma once

#include <cstdint>
#include <vector>

#include "comm/layout.h"
#include "data/dataset.h"
#include "kernels/kernels.h"

namespace keel {

/// In a MicroBatch's `tokens`. Both embed to zeros.
constexpr std::int64_t filler_token = -1;
constexpr std::int64_t side_input_token = -2;

struct SideData;
struct SideInputType;

/// A side input, some of whose features are among this rank's rows.
struct PlacedInput {
  std::string modality;
  /// What its type's loader made, or in a rehearsal its stand-in. Only the first pipeline stage has it.
  std::shared_ptr<const SideData> data;
  std::vector<std::int64_t> features;  ///< Ascending.
  std::vector<std::int64_t> rows;      ///< One for each of those.
};

/// A sample as a stretch of a longer text: of a stream in training, or of a text that is being generated. It is how a
/// block finds the sample's part of the state that it has declared.
struct StreamWindow {
  std::int64_t stream = 0;   ///< Among this data rank's.
  Range keys;                ///< Its own tokens, among the micro-batch's.
  std::int64_t history = 0;  ///< The tokens of its first document in the window before; when generating, all before it.
  std::uint64_t dropout_key = 0;
};

/// This context rank's tokens of a micro-batch, a row each, on the device. Filler rows make the count divide over
/// ranks; they embed to zeros, have no target, and no real token attends to them.
struct MicroBatch {
  std::int64_t rows = 0;
  std::int64_t capacity = 0;  ///< The rows of a full micro-batch.
  Tensor tokens;              ///< [rows] int64
  Tensor positions;           ///< [rows] int64, within the document
  Tensor dropout_keys;        ///< [rows] int64 below 2^32
  Tensor labelled_rows;       ///< [labelled] int64
  Tensor targets;             ///< [labelled] int64
  /// Queries are rows. Keys are the micro-batch's tokens in their own order.
  std::vector<AttentionSegment> segments;
  /// With context parallelism, [context * rows] int64: for each key, its place among all ranks' rows.
  Tensor key_order;
  std::int64_t samples = 0;
  Tensor sample_of_row;  ///< [capacity] int64; `samples` for filler, and past the last row
  std::vector<PlacedInput> side_inputs;
  std::vector<StreamWindow> windows;  ///< One for each sample.
  std::int64_t step = 0;              ///< Of its update; 0 in an evaluation.
  std::uint64_t step_key = 0;         ///< For dropout masks that all the update's samples share.
};

struct KeyedSample {
  Sample sample;
  std::uint64_t dropout_key = 0;
  std::vector<std::shared_ptr<const SideData>> side_data;  ///< For each of its side inputs, or empty.
  std::int64_t stream = 0;                                 ///< Among its data rank's.
  bool attends_across = false;                             ///< Only positions restart at its documents.
};

/// For a rehearsal: gives each type an equal part of the sample, and fills that with its largest files.
void add_stand_ins(KeyedSample& keyed, const std::vector<std::shared_ptr<const SideInputType>>& types);

/// The values on the device, in the memory of `most`, so that they take the same in every micro-batch.
Tensor padded_indices(std::vector<std::int64_t> values, std::int64_t most, at::Device device);

/// The rows that each context rank has for that many tokens.
std::int64_t rows_for_tokens(std::int64_t tokens, const Layout& layout);

/// `token_capacity` is the most tokens that a micro-batch of this run holds.
MicroBatch make_micro_batch(const std::vector<KeyedSample>& samples, std::int64_t token_capacity, const Layout& layout,
                            int context_rank, at::Device device);

/// One more token of a text whose first `earlier` tokens are in the blocks' GenerationStates.
MicroBatch make_continuation(TokenId token, std::int64_t earlier, at::Device device);

}  // namespace keel
