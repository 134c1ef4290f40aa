// Records, Megatron's index, and the entries of the cache.
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "data/audit/listing.h"
#include "data/audited_dataset.h"
#include "data/cache/token_cache.h"
#include "data/megatron/samples.h"
#include "target.h"
#include "tokenizer/loading.h"

namespace keel::fuzz {
namespace {

constexpr std::int64_t small_vocabulary = 257;

DatasetOptions small_options(const fs::path& folder) {
  static const std::unique_ptr<const Tokenizer> bytes = load_tokenizer(KEEL_PROJECT "/examples/quickstart/model");
  fs::remove_all(folder / "cache");
  return {.seq_length = 48,
          .vocabulary = small_vocabulary,
          .tokenizer = []() -> const Tokenizer& { return *bytes; },
          .cache_folder = folder / "cache",
          .chat_template = {"default"},
          .tokenizer_path = [] { return KEEL_PROJECT "/examples/quickstart/model"; }};
}

void check_samples(const Dataset& dataset) {
  for (std::int64_t i = 0; i < dataset.size(); ++i) {
    const Sample sample = dataset.sample(i);
    require(!sample.tokens.empty() && sample.tokens.size() == sample.targets.size());
    require(std::ssize(sample.tokens) == dataset.sample_size(i).tokens &&
            std::ssize(sample.tokens) <= dataset.longest());
    require(std::ranges::all_of(sample.tokens, [](TokenId id) { return id >= 0 && id < small_vocabulary; }));
    require(sample.document_starts.at(0) == 0 && sample.document_starts.back() < std::ssize(sample.tokens));
    require(!dataset.origin(i).empty() && !dataset.origin_of_token(i, std::ssize(sample.tokens) - 1).empty());
  }
}

void describe_all(const Audit& audit) {
  Reporter silent;
  summarise_audit("", audit, {}, silent);
  for (const FindingKind kind : all_finding_kinds())
    audit.for_each(kind, [&](const Finding& finding) { describe_finding(audit, finding, {}); });
}

/// The first letter of an input chooses the kind of file and the settings.
Inputs record_seeds(const fs::path& /*folder*/) {
  const std::string mixed = R"({"prompt": "2 + 2?", "text": "4", "id": 7}
{"prompt": "a question that is longer than the sequence length is", "text": "lost"}
{"text": null}
{"input_ids": [1, 2, 3], "labels": [-100, 2, 3], "attention_mask": [1, 1, 0]}
{"instruction": "q", "input": "", "output": "r", "history": [["a", "b"]]}
{"messages": [{"role": "user", "content": [{"type": "text", "text": "é"}]}, {"role": "assistant", "content": "b", "weight": 1}]}
{"prompt": "2 + 2?", "text": "4"}
)";
  return {"0" + mixed,
          "4" + mixed,
          "8" + mixed,
          R"(0[
  {
    "text": "some words that fill more than one packed sample"
  },
  {"text": "\u4e2d"}
]
)",
          "1prompt,text\r\n\"a, \"\"b\"\"\r\nc\",d\r\ne,\r\nf,g\r\n",
          "2input_ids\tlabels\n[1, 2]\t[-100, 5]\n[3, 4]\t[3, 4]\n",
          "3One line.\nAnother, in 中文, which goes on past the end of a sample.\n"};
}

void run_records(std::string_view input, const fs::path& folder) {
  if (input.empty()) return;
  const int choice = static_cast<unsigned char>(input[0]);
  constexpr std::array names{"data.jsonl", "data.csv", "data.tsv", "data.txt"};
  const DataSource source{.path = write_input(folder / names[choice % 4], input.substr(1))};
  DatasetOptions options = small_options(folder);
  options.pack_whole = (choice & 4) != 0;
  if ((choice & 8) != 0) options.pack = true;
  options.truncate = (choice & 64) != 0 ? Truncation::turns : Truncation::end;

  Reporter silent;
  SourceAudit audit{.is_exhaustive = true};
  std::unique_ptr<Dataset> dataset;
  const std::string fault = complaint_of([&] { dataset = open_dataset(source, options, silent, audit); });
  if (audit.findings) describe_all(*audit.findings);
  std::string listing;
  list_audit_as_json({.sources = {audit}, .faults = {fault}}, [&](std::string_view text) { listing += text; });
  require(complaint_of([&] { parse_json_object(listing, "the listing"); }).empty());
  // `keel check` and `keel train` agree.
  require(fault.empty() == complaint_of([&] { open_dataset(source, options, silent); }).empty());
  if (!dataset) throw bad_input("{}", fault);
  check_samples(*dataset);

  // Every token is in a sample or in a finding, unless whole records were skipped.
  std::int64_t tokens = 0;
  std::int64_t skipped = 0;
  for (std::int64_t i = 0; i < dataset->size(); ++i) tokens += dataset->sample_size(i).tokens;
  for (const FindingKind kind : all_finding_kinds()) {
    if (is_unusable(kind)) skipped += audit.findings->count(kind);
    audit.findings->for_each(kind, [&](const Finding& finding) { tokens += finding.tokens; });
  }
  const Lengths& lengths = audit.findings->header().lengths;
  require(skipped > 0 ? tokens <= lengths.tokens : tokens == lengths.tokens);
  require(lengths.records ==
          skipped + audit.findings->header().digests + audit.findings->count(FindingKind::duplicate));
}

/// The first letter chooses the method's use of the records, and the settings.
Inputs preference_seeds(const fs::path& /*folder*/) {
  const std::string pairs = R"({"prompt": "The sky is", "chosen": " blue.", "rejected": " green.", "margin": 0.5}
{"chosen": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}], "rejected": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "é"}]}
{"instruction": "q", "chosen": "an answer that is longer than the sequence length is", "rejected": "r"}
)";
  return {
      "0" + pairs, "4" + pairs, "=" + pairs, "2" + pairs,
      R"(3{"prompt": [{"role": "user", "content": "a"}], "completion": [{"role": "assistant", "content": "b"}], "label": false}
{"instruction": "q", "output": "r", "kto_tag": true}
)"};
}

void run_preferences(std::string_view input, const fs::path& folder) {
  if (input.empty()) return;
  const int choice = static_cast<unsigned char>(input[0]);
  constexpr std::array uses{RecordUse::pairs, RecordUse::labelled_pairs, RecordUse::scored_pairs, RecordUse::verdicts};
  DatasetOptions options = small_options(folder);
  options.records = uses[choice % 4];
  options.shares_prompts = (choice & 4) != 0 && options.records != RecordUse::verdicts;
  options.truncate = (choice & 8) != 0 ? Truncation::turns : Truncation::end;
  Reporter silent;
  const auto dataset =
      open_dataset(DataSource{.path = write_input(folder / "data.jsonl", input.substr(1))}, options, silent);
  check_samples(*dataset);
  for (std::int64_t i = 0; i < dataset->size(); ++i) {
    const Sample group = dataset->sample(i);
    require(group.document_starts.size() == (options.records == RecordUse::verdicts ? 1 : 2));
    require(group.shared == 0 || group.shared <= group.document_starts.back());
  }
}

Inputs index_seeds(const fs::path& /*folder*/) {
  Inputs seeds;
  for (const auto [type, width] :
       {std::pair{megatron::IdType::u8, 1}, {megatron::IdType::u16, 2}, {megatron::IdType::i64, 8}}) {
    seeds.push_back(megatron::index_header(type, 4, 2)
                        .append(bytes_of_array(std::array<std::int32_t, 4>{5, 0, 9, 3}))
                        .append(bytes_of_array(std::array<std::int64_t, 4>{0, 5LL * width, 5LL * width, 14LL * width}))
                        .append(bytes_of_array(std::array<std::int64_t, 3>{0, 1, 4})));
  }
  return seeds;
}

void run_index(std::string_view input, const fs::path& folder) {
  std::array<std::int64_t, 32> ids{1, 2, 3};
  ids.back() = 300;
  write_input(folder / "tokens.idx", input);
  write_input(folder / "tokens.bin", bytes_of_array(ids));
  const DatasetOptions options = small_options(folder);
  Reporter silent;
  SourceAudit audit{.is_exhaustive = input.size() % 2 == 0};
  const auto corpus = std::make_shared<megatron::Corpus>(folder / "tokens", true, options, silent, audit);
  const Range all{0, corpus->files().sequences()};
  require(corpus->tokens(all) == audit.findings->header().lengths.tokens);
  if (corpus->tokens(all) <= 4) return;
  const megatron::OrderRequest request{.sequences = all, .seq_length = 4, .samples = 6, .seed = 1};
  check_samples(*megatron::open_samples(corpus, request, {}, options.cache_folder));
}

Inputs cache_entries(const fs::path& folder, std::string_view extension) {
  DatasetOptions options = small_options(folder);
  options.pack_whole = options.isolate_documents = true;
  Reporter silent;
  open_dataset(write_input(folder / "data.jsonl", record_seeds(folder).front().substr(1)), options, silent);
  Inputs entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(options.cache_folder)) {
    if (entry.path().extension() == extension) entries.push_back(read_file(entry));
  }
  return entries;
}

/// With the header's checksum put right, so that edits reach what lies behind it.
template <typename Header>
fs::path write_sealed(const fs::path& file, std::string entry) {
  if (Header header; entry.size() >= sizeof header) {
    std::memcpy(&header, entry.data(), sizeof header);
    header.checksum = checksum_of(header);
    std::memcpy(entry.data(), &header, sizeof header);
  }
  return write_input(file, entry);
}

void run_token_cache(std::string_view input, const fs::path& folder) {
  const auto cache =
      TokenCache::open(write_sealed<CacheHeader>(folder / "a.tokens", std::string(input)), {"data.jsonl"});
  if (!cache) throw failure("it would be built again");
  check_samples(*cache);
}

void run_audit(std::string_view input, const fs::path& folder) {
  const auto audit = Audit::open(write_sealed<AuditHeader>(folder / "a.audit", std::string(input)), {"data.jsonl"});
  if (!audit) throw failure("it would be built again");
  describe_all(*audit);
}

}  // namespace

std::vector<Target> data_targets() {
  return {
      {"records", record_seeds, run_records},
      {"preferences", preference_seeds, run_preferences},
      {"megatron_index", index_seeds, run_index},
      {"token_cache", [](const fs::path& folder) { return cache_entries(folder, ".tokens"); }, run_token_cache,
       ExitStatus::failed},
      {"audit", [](const fs::path& folder) { return cache_entries(folder, ".audit"); }, run_audit, ExitStatus::failed}};
}

}  // namespace keel::fuzz
