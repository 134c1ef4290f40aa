#include "data/formats/record_draw.h"

#include "base/random.h"
#include "data/batching/batch_order.h"

namespace keel {

RecordDraw::RecordDraw(std::int64_t records, std::int64_t wanted, std::uint64_t seed)
    : records_(records), wanted_(wanted), key_(root_key(seed, RandomUse::sampling)) {}

void RecordDraw::thin_out(RecordBlock& block) {
  if (block.is_plain_text) {
    block = {.spans = {{.place = block.spans.front().place,
                        .fault = "`num_samples` draws records, but this is one plain text. Set the source's `format` "
                                 "to text, to draw its lines."}}};
  }
  if (records_ == 0) return;
  std::vector<std::int64_t> ranks(block.spans.size());
  for (std::int64_t& rank : ranks) rank = seen_++ % records_;
  shuffle_positions(ranks, records_, key_);
  std::vector<Span> kept;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i] < wanted_ || !block.spans[i].fault.empty()) kept.push_back(std::move(block.spans[i]));
  }
  block.spans = std::move(kept);
}

bool RecordDraw::start_next_pass() {
  wanted_ -= records_;
  return records_ > 0 && wanted_ > 0;
}

}  // namespace keel
