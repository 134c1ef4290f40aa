#include "checkpoint/weights/quantised.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "checkpoint/weights/weight_files.h"
#include "device/storage.h"
#include "nn/architecture/hf_config.h"

namespace keel {
namespace {

at::Tensor read_as(at::ScalarType dtype, const StoredBox& stored, const Box& box) {
  at::Tensor values = at::empty(shape_of(box), dtype);
  stored.read_overlap(box, values);
  return values;
}

/// The scale of each element of `box`, from one for each block of that shape. A byte is a power of two.
at::Tensor scales_for(const StoredBox& scales, const Shape& block, const Box& box) {
  Box blocks = box;
  for (const std::size_t dim : {0, 1}) blocks[dim] = {box[dim].begin / block[dim], divide_up(box[dim].end, block[dim])};
  at::Tensor values = read_as(at::kFloat, scales, blocks);
  if (scales.dtype == at::kByte) values.sub_(127).exp2_();
  for (const int dim : {0, 1})
    values = values.index_select(
        dim, at::arange(box[dim].begin, box[dim].end).div_(block[dim], "floor").sub_(blocks[dim].begin));
  return values;
}

/// The rows and columns that share a scale, if the config names any.
Shape configured_block(const fs::path& config_file) {
  if (!fs::exists(config_file)) return {};
  const HfConfig config = HfConfig::read(config_file);
  if (!config.has("quantization_config")) return {};
  const HfConfig settings = config.object("quantization_config");
  if (!settings.has("config_groups"))
    return settings.is_null("weight_block_size") || settings.has("weight_block_size")
               ? settings.ids("weight_block_size")
               : Shape{128, 128};
  const HfConfig groups = settings.object("config_groups");
  for (const std::string& group : groups.fields()) {
    if (Shape block = groups.object(group).object("weights").ids("block_structure"); !block.empty()) return block;
  }
  return {};
}

Error misfit(const FoundTensor& weight, const FoundTensor& scales) {
  return bad_input(
      "{}: the scales `{}`, {} in {}, do not fit their weights, {}. Use the config.json and the files of one release.",
      scales.file->string(), scales.entry.name, describe(scales.entry.shape), scales.entry.dtype,
      describe(weight.entry.shape));
}

void decode_fp8(FoundTensor& weight, const FoundTensor& scales, Shape block) {
  const Shape& shape = weight.entry.shape;
  if (!scales.dtype() || shape.size() != 2) throw misfit(weight, scales);
  StoredBox factors = scales.stored();
  if (elements_in(scales.entry.shape) == 1) {
    block = shape;
    factors.box = whole_box({1, 1});
    factors.strides.clear();
  } else if (scales.entry.shape == Shape{shape[0], 1}) {
    block = {1, shape[1]};
  } else if (block.size() != 2 || std::ranges::min(block) < 1 ||
             scales.entry.shape != Shape{divide_up(shape[0], block[0]), divide_up(shape[1], block[1])}) {
    throw misfit(weight, scales);
  }
  weight.decode = [values = weight.stored(), factors, block](const Box& box) {
    return read_as(at::kFloat, values, box).mul_(scales_for(factors, block, box));
  };
}

/// `blocks` is [rows, blocks, 16]: two numbers of 4 bits in each byte, the lower first.
FoundTensor decoded_mxfp4(const FoundTensor& blocks, const FoundTensor& scales) {
  constexpr std::int64_t block = 32;
  const Shape& shape = scales.entry.shape;
  if (shape.size() != 2 || blocks.entry.shape != Shape{shape[0], shape[1], block / 2} || blocks.dtype() != at::kByte ||
      scales.dtype() != at::kByte)
    throw misfit(blocks, scales);
  FoundTensor weight = blocks;
  weight.entry.shape = {shape[0], shape[1] * block};
  weight.decode = [codes = blocks.stored(), factors = scales.stored()](const Box& box) {
    constexpr std::array<float, 8> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    std::vector<float> pairs;
    for (unsigned byte = 0; byte < 256; ++byte) {
      for (const unsigned code : {byte % 16, byte / 16})
        pairs.push_back(code < 8 ? magnitudes[code] : -magnitudes[code - 8]);
    }
    const Range held{box[1].begin / block, divide_up(box[1].end, block)};
    const at::Tensor bytes = read_as(at::kInt, codes, {box[0], held, {0, block / 2}});
    const at::Tensor values = tensor_from(pairs, at::kCPU).view({-1, 2}).index_select(0, bytes.flatten());
    return values.view({box[0].size(), -1})
        .narrow(1, box[1].begin - held.begin * block, box[1].size())
        .mul_(scales_for(factors, {1, block}, box));
  };
  return weight;
}

}  // namespace

void unpack_quantised(FoundTensors& found, const fs::path& config_file) {
  std::optional<Shape> block;
  std::vector<std::string> spent;
  for (auto& [name, tensor] : found) {
    const std::string layer = name.substr(0, name.rfind('.') + 1);
    if (name.ends_with(".weight_blocks") && found.contains(layer + "weight_scales")) {
      found[layer + "weight"] = decoded_mxfp4(tensor, found.at(layer + "weight_scales"));
      spent.insert(spent.end(), {name, layer + "weight_scales"});
    }
    if (tensor.dtype() != at::kFloat8_e4m3fn) continue;
    for (const std::string& scales : {name + "_scale_inv", name + "_scale"}) {
      if (!found.contains(scales)) continue;
      if (!block) block = configured_block(config_file);
      decode_fp8(tensor, found.at(scales), *block);
      // The last two are for quantising the layer's input, which stays as it is here.
      spent.insert(spent.end(), {scales, layer + "activation_scale", layer + "input_scale"});
    }
  }
  for (const std::string& name : spent) found.erase(name);
}

}  // namespace keel
