#include "data/megatron/sample_order.h"

#include <unistd.h>

#include <algorithm>
#include <random>
#include <ranges>

#include "base/text.h"
#include "data/compose/numpy_random.h"

namespace keel::megatron {
namespace {

using Plan = SampleOrder::Plan;

// The table holds a Start for each sample in training order, then the stream: the sequences of all epochs, in order.
struct Start {
  std::int64_t place = 0;  ///< In the stream.
  std::int64_t token = 0;  ///< In that sequence.
};
using SequenceNumber = std::int32_t;

constexpr std::int64_t start_bytes = sizeof(Start);
constexpr std::int64_t number_bytes = sizeof(SequenceNumber);

/// Works in floating point, so that it comes before any product that could overflow.
void require_room(const Corpus& corpus, const OrderRequest& request, std::int64_t tokens) {
  const auto samples = static_cast<double>(request.samples);
  const double epochs = samples * static_cast<double>(request.seq_length) / static_cast<double>(tokens);
  const double bytes =
      samples * start_bytes + (epochs + 1) * static_cast<double>(request.sequences.size() * number_bytes);
  const std::int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (bytes <= static_cast<double>(memory) && epochs * static_cast<double>(tokens) < 0x1p62) return;
  throw bad_input(
      "{}: ordering {} samples, in {:.0f} passes over the data, takes more than this machine's {} of memory. Lower "
      "train.steps or train.epochs.",
      corpus.files().prefix(), with_commas(request.samples), epochs, format_bytes(memory));
}

Plan make_plan(const Corpus& corpus, const OrderRequest& request) {
  const std::int64_t tokens = corpus.tokens(request.sequences) - request.skipped.tokens;
  require_room(corpus, request, tokens);
  const auto samples_in = [&](std::int64_t epochs) { return (epochs * tokens - 1) / request.seq_length; };
  Plan plan{.epochs = divide_up(request.samples * request.seq_length + 1, tokens)};
  plan.samples = samples_in(plan.epochs);
  if (plan.epochs == 1 || !request.seed) return plan;
  const std::int64_t early = samples_in(plan.epochs - 1);
  const auto most_of_an_epoch = static_cast<std::int64_t>(0.8 * static_cast<double>(samples_in(1)));
  if (request.samples - early < most_of_an_epoch) plan.early_samples = early;
  return plan;
}

std::vector<std::int32_t> lengths_of(const TokenFiles& files, Range sequences) {
  constexpr std::int64_t at_once = 1 << 14;
  std::vector<std::int32_t> lengths;
  lengths.reserve(sequences.size());
  for (std::int64_t first = sequences.begin; first < sequences.end; first += at_once) {
    for (const Sequence& entry : files.entries(overlap(sequences, {first, first + at_once})))
      lengths.push_back(static_cast<std::int32_t>(entry.length));
  }
  files.require_unchanged();
  return lengths;
}

void write_table(const TokenFiles& files, const OrderRequest& request, const Plan& plan, File& file) {
  // Megatron-LM takes seeds of 32 bits only.
  const std::uint64_t seed = request.seed.value_or(0);
  std::mt19937 generator(static_cast<std::uint32_t>(seed ^ (seed >> 32)));
  const auto shuffle_apart = [&](auto& values, std::int64_t early) {
    if (!request.seed) return;
    numpy_shuffle(std::span(values).first(early), generator);
    numpy_shuffle(std::span(values).subspan(early), generator);
  };

  const std::int64_t per_epoch = request.sequences_per_epoch();
  std::vector<SequenceNumber> stream(plan.epochs * per_epoch);
  const auto all = std::views::iota(static_cast<SequenceNumber>(request.sequences.begin),
                                    static_cast<SequenceNumber>(request.sequences.end));
  for (auto epoch = stream.begin(); epoch != stream.end(); epoch += per_epoch) {
    std::ranges::set_difference(all, request.skipped.sequences, epoch);
  }
  shuffle_apart(stream, plan.early_samples > 0 ? std::ssize(stream) - per_epoch : 0);

  const std::vector<std::int32_t> lengths = lengths_of(files, request.sequences);
  std::vector<Start> starts;
  starts.reserve(plan.samples);
  std::int64_t token = 0;
  for (std::int64_t place = 0; place < std::ssize(stream); ++place) {
    const std::int64_t length = lengths[stream[place] - request.sequences.begin];
    for (; token < length && std::ssize(starts) < plan.samples; token += request.seq_length) {
      starts.push_back({place, token});
    }
    token -= length;
  }
  shuffle_apart(starts, std::min(plan.early_samples, std::ssize(starts)));
  file.write(bytes_of_array(starts));
  file.write(bytes_of_array(stream));
}

}  // namespace

SampleOrder::SampleOrder(const Corpus& corpus, const OrderRequest& request, const fs::path& cache_folder)
    : corpus_(corpus),
      request_(request),
      plan_(make_plan(corpus, request)),
      table_(cache_folder,
             {.kind = "order",
              .key = Hasher().add_field(fingerprint()).add_field(plan_.epochs).digest(),
              .bytes = plan_.samples * start_bytes + plan_.epochs * request.sequences_per_epoch() * number_bytes,
              .build = [&](File& file) { write_table(corpus.files(), request, plan_, file); }}) {}

std::vector<Piece> SampleOrder::pieces(std::int64_t index) const {
  if (index < 0 || index >= plan_.samples) throw failure("{} has no sample {}.", corpus_.files().prefix(), index);
  constexpr std::int64_t read_ahead = 64;
  const std::int64_t places = plan_.epochs * request_.sequences_per_epoch();
  Start at = table_.array<Start>(index * start_bytes, 1).front();
  std::vector<SequenceNumber> ahead;  // Last first.
  const auto damaged = [&] {
    corpus_.files().require_unchanged();
    return table_.damaged();
  };
  std::vector<Piece> pieces;
  for (std::int64_t missing = request_.seq_length + 1; missing > 0; at = {.place = at.place + 1}) {
    if (at.place < 0 || at.place >= places) throw damaged();
    if (ahead.empty()) {
      ahead = table_.array<SequenceNumber>(plan_.samples * start_bytes + at.place * number_bytes,
                                           std::min(read_ahead, places - at.place));
      std::ranges::reverse(ahead);
    }
    const std::int64_t number = ahead.back();
    ahead.pop_back();
    if (number < request_.sequences.begin || number >= request_.sequences.end) throw table_.damaged();
    const std::int64_t length = corpus_.files().sequence(number).length;
    if (at.token < 0 || at.token > length) throw damaged();
    const Range tokens{at.token, std::min(length, at.token + missing)};
    if (!tokens.empty()) pieces.push_back({number, tokens});
    missing -= tokens.size();
  }
  return pieces;
}

std::string SampleOrder::fingerprint() const {
  Hasher hasher;
  hasher.add_field(corpus_.digest()).add_field(request_.seq_length);
  hasher.add_field(request_.sequences.begin).add_field(request_.sequences.end);
  if (!request_.skipped.sequences.empty()) hasher.add_field(bytes_of_array(request_.skipped.sequences));
  if (request_.seed) {
    hasher.add_field(static_cast<std::int64_t>(*request_.seed)).add_field(plan_.epochs).add_field(plan_.early_samples);
  }
  return hasher.digest();
}

}  // namespace keel::megatron
