// transformers' run_clm.py, and the scripts that copy its keys.
#include <nlohmann/json.hpp>

#include "compat/tools.h"
#include "config/scalars.h"
#include "data/formats/source_reader.h"

namespace keel {
namespace {

void read_run_clm_model(Section& file) {
  Draft& draft = file.draft();
  file.copy("model_name_or_path", "model.path");
  if (const auto config = file.take("config_name")) {
    const Assignment* model = draft.stated("model.path");
    if (model != nullptr && model->value.text != config->text())
      throw config->refuse(
          "keel reads config.json from the model's folder. Remove it, and change fields with model.config.");
    if (model == nullptr) draft.set("model.init", "random", *config);
    draft.set("model.path", config->node, *config);
  }
  if (const auto changes = file.take("config_overrides")) {
    for (const std::string& pair : changes->items()) {
      if (pair.find('=') == std::string::npos)
        throw changes->refuse("it must be key=value pairs with commas between them.");
      draft.set(SettingKey::unchecked("model.config." + pair.substr(0, pair.find('='))),
                pair.substr(pair.find('=') + 1), *changes);
    }
  }
  if (draft.stated("model.path") != nullptr) file.idle("model_type", "config.json gives it");
  if (const auto type = file.copy("model_type", "model.config.model_type")) draft.set("model.init", "random", *type);
  file.copy("model_revision", "model.revision");
  file.copy("tokenizer_name tokenizer_name_or_path", "model.tokenizer");
}

enum class Contents { plain_text, text_column, other };

/// Scripts with run_clm.py's keys also train on conversations and token ids, so the first record has to tell.
Contents contents_of(const fs::path& file) {
  Contents contents = Contents::other;
  if (!fs::is_regular_file(file)) return contents;
  read_in_order({&file, 1}, {.max_records = 1}, [&](const RecordBlock& block, std::size_t /*file*/) {
    const Span& span = block.spans.front();
    const std::string_view record = std::string_view(block.text).substr(span.begin, span.end - span.begin);
    if (block.is_plain_text) {
      contents = Contents::plain_text;
    } else if (Json::parse(record, nullptr, false).contains("text")) {
      contents = Contents::text_column;
    }
    return [] { return false; };
  });
  return contents;
}

/// The tokenizer's limit or, if that is beyond the model's, 1,024.
void fill_block_size(RunFile& run, const Draft& draft) {
  if (run.is_given("data.seq_length")) return;
  const Json config = read_model_config(run, draft);
  if (config.empty()) return;
  const std::string origin = default_origin + std::string("run_clm.py");
  const auto number = [](const Json& json, const char* key, double otherwise) {
    return json.contains(key) && json[key].is_number() ? json[key].get<double>() : otherwise;
  };
  const double positions = number(config, "max_position_embeddings", number(config, "n_positions", 1024));
  const double limit = number(read_tokenizer_config(run, draft), "model_max_length", positions + 1);
  run.assign("data.seq_length", Node::scalar(show_real(limit <= positions ? limit : std::min(1024.0, positions))),
             origin);
}

/// run_clm.py joins the texts with nothing between them, and cuts that into blocks.
void follow_run_clm(const Section& file) {
  Draft& draft = file.draft();
  if (!draft.takes_defaults) return;
  draft.set_default("data.end_token", Node::string(""), file.file());
  draft.after_overrides([&draft](RunFile& run) { fill_block_size(run, draft); });
}

void read_held_out(Section& file, Node& train, const std::optional<Value>& origin, bool has_rows) {
  Draft& draft = file.draft();
  if (draft.stated("data.eval") != nullptr) return file.idle("validation_split_percentage", "there is validation data");
  const std::optional<Value> given = file.take("validation_split_percentage");
  if (given ? given->is_off() : !has_rows || !asks_for(file, "do_eval eval_strategy evaluation_strategy")) return;
  if (!has_rows) return draft.set("data.eval_size", show_real(given->real() / 100), *given);
  const std::int64_t percent = given ? given->integer() : 5;
  draft.set("data.eval", Node(train).set("split", Node::string(fmt::format("train[:{}%]", percent))),
            given ? *given : *origin);
  train.set("split", Node::string(fmt::format("train[{}%:]", percent)));
}

void read_run_clm_data(Section& file) {
  Draft& draft = file.draft();
  const std::optional<Value> name = file.take("dataset_name");
  if (name) file.idle("train_file validation_file", "dataset_name takes their place");
  const std::optional<Value> path = name ? name : file.take("train_file data_path");
  const bool is_run_clms = path && path->node.key != "data_path" && !draft.trl_clue;
  const Contents contents = !is_run_clms ? Contents::other
                            : name       ? Contents::text_column
                                         : contents_of(path->node.text);
  if (contents != Contents::other) follow_run_clm(file);
  const auto source_at = [&](const Value& place) {
    Node source = Node::map().set("path", place.node);
    if (contents == Contents::text_column) {
      source.set("format", Node::scalar("text"));
      source.set("columns", Node::map().set("prompt", Node::string("text")).set("query", Node::string("")));
    }
    return source;
  };
  if (const auto held_out = file.take("validation_file eval_data_path"))
    draft.set("data.eval", source_at(*held_out), *held_out);
  Node train = path ? source_at(*path) : Node::map();
  if (name) {
    if (const auto subset = file.take("dataset_config_name dataset_config")) train.set("subset", subset->node);
    if (!file.has("validation_split_percentage") && asks_for(file, "do_eval eval_strategy evaluation_strategy"))
      draft.set("data.eval", Node(train).set("split", Node::string("validation")), *name);
    train.set("split", Node::string("train"));
  }
  read_held_out(file, train, path, contents == Contents::text_column);
  if (contents == Contents::text_column) file.take("do_eval");
  if (path) draft.set("data.train", train, *path);
  file.idle("dataset_config_name dataset_config", "there is no dataset_name");
}

}  // namespace

void import_example_script(Section& file) {
  read_run_clm_model(file);
  read_run_clm_data(file);
  file.copy("max_train_samples", "data.max_samples");
  file.copy("max_eval_samples", "eval.max_samples");
  file.refuse_unless("keep_linebreaks", "true", "way to drop the line breaks of a text");
  if (is_llama_factorys(file)) return;
  file.copy("block_size model_max_length max_seq_length max_length", "data.seq_length");
  // Trainer does not shuffle a stream.
  if (const auto streams = file.take_if_true("streaming")) file.draft().set("data.shuffle", "false", *streams);
}

}  // namespace keel
