#include "engine/sharded_parameter.h"

#include <ATen/ops/empty.h>

#include "device/storage.h"
#include "optim/rounding.h"

namespace keel {
namespace {

constexpr std::int64_t stretch_size = 1 << 21;

/// An accelerator would spend longer on launching a small chunk's operations than on doing them.
std::vector<Range> chunks_for(const Box& box, bool is_on_accelerator) {
  const std::size_t joined = is_on_accelerator ? 16 : 1;
  const std::vector<Range> small = row_chunks(box);
  std::vector<Range> chunks;
  for (std::size_t first = 0; first < small.size(); first += joined)
    chunks.push_back({small[first].begin, small[std::min(small.size(), first + joined) - 1].end});
  return chunks;
}

Partition partition_of(const ParameterSpec& spec, const Mesh& mesh) {
  const Group& shards = *mesh.holders(spec.is_expert).shards;
  const Group& copies = *mesh.holders(spec.is_expert).copies;
  const std::int64_t stride = std::int64_t{mesh.layout().tensor} * (spec.is_expert ? mesh.layout().expert : 1);
  const std::int64_t in_whole_rows = divide_up(spec.box[0].size(), shards.size()) * spec.box.back().size();
  return {.box = spec.box,
          .part_size = spec.is_packed() ? in_whole_rows : part_size_for(spec.box, shards.size()),
          .shards = shards.size(),
          .copies = copies.size(),
          .first_rank = mesh.everyone().rank() - stride * (shards.rank() + std::int64_t{shards.size()} * copies.rank()),
          .rank_stride = stride};
}

}  // namespace

void StatePiece::for_each_chunk(const std::function<void(const Box&, const Tensor&)>& visit) const {
  if (packed != nullptr) return packed->read(box, visit);
  for (const Range& rows : row_chunks(box)) {
    const Tensor chunk = rows_in(tensor, rows);
    visit(rows_of(box, rows), chunk);
    device->evict(chunk);
  }
}

ShardedParameter::ShardedParameter(Parameter& parameter, const StatePolicy& policy, bool is_second_copy,
                                   std::vector<std::string> state_names)
    : parameter_(parameter),
      policy_(policy),
      holders_(policy.mesh.holders(parameter.spec.is_expert)),
      residency_(residency_for(policy.mesh.layout(), policy.offload, parameter.spec.is_expert)),
      is_second_copy_(is_second_copy),
      partition_(partition_of(parameter.spec, policy.mesh)),
      part_(partition_.part(holders_.shards->rank())),
      part_size_(partition_.part_size),
      dtype_(parameter.spec.dtype.value_or(policy.dtype)),
      state_names_(std::move(state_names)) {
  const Group& shards = *holders_.shards;
  const auto options = at::TensorOptions(policy.device.where());

  Shape shape = shape_of(spec().box);
  if (spec().is_packed()) {
    shape[1] = PackedRows(spec()).row_bytes();
    part_size_ = part_size_ / spec().box[1].size() * shape[1];
  }
  parameter.value = hollow_tensor(shape, options.dtype(dtype_));
  if (residency_.whole_weights_are_transient) {
    working_ =
        zeros(part_size_, dtype_, policy.offload == Offload::all ? Location::staging : Location::device, Role::weights);
  } else {
    whole_weights_ = zeros(part_size_ * shards.size(), dtype_, Location::device, Role::weights);
    working_ = own_part(whole_weights_);
    fill_hollow(parameter.value, whole_weights_);
  }
  master_ = working_;
  if (spec().is_packed())
    packed_ = std::make_shared<PackedWeights>(spec(), part_, working_, policy.dtype, policy.device);
  if (policy.optimizer == nullptr || spec().is_frozen) return;

  const Location state_location = policy.offload == Offload::none ? Location::device : Location::host;
  if (policy.keeps_gradients() && (dtype_ != at::kFloat || policy.offload == Offload::optimizer))
    master_ = zeros(part_size_, at::kFloat, state_location, Role::optimizer);
  optimizer_state_.resize(state_names_.size());
  for (Tensor& state : optimizer_state_) state = zeros(part_size_, policy.state_dtype, state_location, Role::optimizer);
  if (!policy.keeps_gradients()) {
    measured_squares_ = zeros(1, policy.device.total_type(), Location::device, Role::buffers)[0];
  } else if (residency_.whole_gradients_are_transient) {
    gradient_ = zeros(part_size_, at::kFloat, state_location, Role::gradients);
  } else {
    open_gradient();
    gradient_ = own_part(whole_gradient_);
  }
}

Tensor ShardedParameter::zeros(std::int64_t count, at::ScalarType dtype, Location location, Role role) const {
  if (location != Location::device && policy_.offloads_to_file)
    return policy_.device.allocate(count, dtype, Location::file, role);
  return policy_.device.allocate(count, dtype, location, role).zero_();
}

Tensor ShardedParameter::staged(const Tensor& values, at::ScalarType dtype) const {
  return policy_.device.allocate(values.numel(), dtype, Location::staging, Role::buffers).copy_(values);
}

std::pair<Tensor, Pending> ShardedParameter::start_staging(Range range) const {
  const Tensor copy = policy_.device.allocate(range.size(), at::kFloat, Location::staging, Role::buffers);
  return {copy, policy_.device.download([&] { copy.copy_(rows_in(gradient_, range), /*non_blocking=*/true); })};
}

Tensor ShardedParameter::own_part(const Tensor& whole) const {
  return whole.narrow(0, holders_.shards->rank() * part_size_, part_size_);
}

bool ShardedParameter::gradient_is_offloaded() const {
  return policy_.offload != Offload::none && residency_.whole_gradients_are_transient && policy_.keeps_gradients();
}

void ShardedParameter::in_stretches(const std::function<void(Range)>& visit) const {
  if (policy_.offload == Offload::none) return visit({0, part_size_});
  for (std::int64_t first = 0; first < part_size_; first += stretch_size) {
    const Range range{first, std::min(part_size_, first + stretch_size)};
    visit(range);
    evict(range);
  }
}

void ShardedParameter::evict(Range range) const {
  if (policy_.offload == Offload::none || !policy_.offloads_to_file) return;
  std::vector<Tensor> tensors = optimizer_state_;
  tensors.insert(tensors.end(), {working_, master_, gradient_});
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) policy_.device.evict(rows_in(tensor, range));
  }
}

WholeAndPart ShardedParameter::weights_to_gather() {
  if (residency_.whole_weights_are_transient) {
    whole_weights_ =
        policy_.device.allocate(part_size_ * holders_.shards->size(), dtype_, Location::device, Role::buffers);
    fill_hollow(parameter_.value, whole_weights_);
  }
  return {whole_weights_, own_part(whole_weights_)};
}

void ShardedParameter::place_own_weights() const {
  if (!residency_.whole_weights_are_transient) return;
  const Tensor part = own_part(whole_weights_);
  in_stretches([&](Range range) { rows_in(part, range).copy_(rows_in(working_, range), /*non_blocking=*/true); });
}

void ShardedParameter::release_weights() {
  hollow_out(parameter_.value);
  whole_weights_.reset();
}

void ShardedParameter::open_gradient() {
  const Role role =
      residency_.whole_gradients_are_transient && policy_.keeps_gradients() ? Role::buffers : Role::gradients;
  whole_gradient_ = zeros(part_size_ * holders_.shards->size(), at::kFloat, Location::device, role);
  parameter_.gradient = whole_gradient_.narrow(0, 0, volume(spec().box)).view(shape_of(spec().box));
  if (!policy_.keeps_gradients()) gradient_ = own_part(whole_gradient_);
}

WholeAndPart ShardedParameter::gradient_to_reduce() const { return {whole_gradient_, own_part(whole_gradient_)}; }

void ShardedParameter::download_gradient() {
  downloaded_gradient_ = policy_.device.allocate(part_size_, at::kFloat, Location::staging, Role::buffers);
  downloaded_gradient_.copy_(own_part(whole_gradient_), /*non_blocking=*/true);
}

void ShardedParameter::close_gradient() {
  if (!residency_.whole_gradients_are_transient || !policy_.keeps_gradients()) return;
  const Tensor part =
      downloaded_gradient_.defined() ? std::exchange(downloaded_gradient_, {}) : own_part(whole_gradient_);
  in_stretches([&](Range range) { rows_in(gradient_, range).add_(rows_in(part, range)); });
  parameter_.gradient.reset();
  whole_gradient_.reset();
}

void ShardedParameter::measure_gradient() const { add_present_squares(measured_squares_.zero_(), {}); }

void ShardedParameter::drop_gradient() {
  parameter_.gradient.reset();
  whole_gradient_.reset();
  gradient_.reset();
}

Pending ShardedParameter::sum_gradient(Group& group) const {
  if (!gradient_is_offloaded()) return group.all_reduce({gradient_});
  in_stretches([&](Range range) {
    const Tensor staged = rows_in(gradient_, range).to(policy_.device.where(), at::kFloat, false, /*copy=*/true);
    group.all_reduce({staged}).wait();
    rows_in(gradient_, range).copy_(staged);
  });
  return {};
}

bool ShardedParameter::is_owned_here() const {
  return !is_second_copy_ && policy_.mesh.here().tensor % spec().tensor_copies == 0;
}

std::vector<Range> ShardedParameter::ranges_of(Portion portion) const {
  const int shard = holders_.shards->rank();
  const int copy = holders_.copies->rank();
  const Range share = partition_.share(shard, copy);
  if (portion == Portion::held) return {part_};
  if (portion == Portion::owned) return {is_owned_here() ? share : Range{part_.begin, part_.begin}};
  if (copy == 0) return {share};
  // An all-gather moves only equal shares.
  return {Range{part_.begin, partition_.divided(shard).begin}, share};
}

void ShardedParameter::add_gradient_squares(const Tensor& device_total, const Tensor& host_total) const {
  if (policy_.keeps_gradients()) return add_present_squares(device_total, host_total);
  device_total.add_(measured_squares_);
}

void ShardedParameter::add_present_squares(const Tensor& device_total, const Tensor& host_total) const {
  const Range owned = in_part(ranges_of(Portion::owned).front());
  if (!gradient_is_offloaded())
    return policy_.device.kernels().add_sum_of_squares(rows_in(gradient_, owned), device_total);
  in_stretches([&](Range range) {
    const Range counted = overlap(range, owned);
    if (!counted.empty()) policy_.device.host_kernels().add_sum_of_squares(rows_in(gradient_, counted), host_total);
  });
}

void ShardedParameter::update(const UpdateSettings& settings) const {
  const bool is_matrix = spec().shape.size() > 1;
  if (!policy_.keeps_gradients() || policy_.state_dtype != at::kFloat) return update_in_chunks(settings, is_matrix);
  if (policy_.offload == Offload::none) {
    policy_.optimizer->update(policy_.device.kernels(), settings, is_matrix,
                              {master_, gradient_, master_.is_same(working_) ? Tensor() : working_}, optimizer_state_);
  } else {
    update_offloaded(settings, is_matrix);
  }
  // An update zeroes only this rank's part.
  if (whole_gradient_.defined() && holders_.shards->size() > 1) whole_gradient_.zero_();
}

void ShardedParameter::update_offloaded(const UpdateSettings& settings, bool is_matrix) const {
  std::pair<Tensor, Pending> next;
  Pending last_upload;
  in_stretches([&](Range range) {
    Tensor gradient = rows_in(gradient_, range);
    if (!gradient_is_offloaded()) {
      auto [copy, arrival] = next.first.defined() ? std::exchange(next, {}) : start_staging(range);
      // The next stretch travels while the host updates this one.
      const Range following{range.end, std::min(part_size_, range.end + stretch_size)};
      if (!following.empty() && policy_.device.copies_beside()) next = start_staging(following);
      arrival.wait();
      gradient = std::move(copy);
      rows_in(gradient_, range).zero_();
    }
    std::vector<Tensor> state = optimizer_state_;
    for (Tensor& tensor : state) tensor = rows_in(tensor, range);
    policy_.optimizer->update(policy_.device.host_kernels(), settings, is_matrix, {rows_in(master_, range), gradient},
                              state);
    if (policy_.offload == Offload::optimizer) {
      const Tensor weights = staged(rows_in(master_, range), dtype_);
      last_upload = policy_.device.upload([&] { rows_in(working_, range).copy_(weights, /*non_blocking=*/true); });
    } else if (!master_.is_same(working_)) {
      rows_in(working_, range).copy_(rows_in(master_, range));
    }
  });
  // Uploads end in order, and the allocator keeps their pinned sources until they do.
  last_upload.wait();
}

void ShardedParameter::update_in_chunks(const UpdateSettings& settings, bool is_matrix) const {
  const bool is_on_host = policy_.offload != Offload::none && policy_.keeps_gradients();
  const Kernels& kernels = is_on_host ? policy_.device.host_kernels() : policy_.device.kernels();
  const ChunkUse use{.weights = ChunkUse::change, .state = ChunkUse::change};
  for_each_chunk(use, is_on_host ? Location::staging : Location::device, settings.count, [&](const Chunk& chunk) {
    std::vector<Tensor> state = chunk.state;
    for (Tensor& tensor : state) tensor = tensor.flatten();
    policy_.optimizer->update(kernels, settings, is_matrix, {chunk.weights.flatten(), chunk.gradient.flatten()}, state);
  });
  zero_gradient();
}

std::vector<std::pair<Box, Range>> ShardedParameter::chunks(bool is_on_accelerator) const {
  std::vector<std::pair<Box, Range>> all;
  Range range;
  for (const Box& box : boxes_of(spec().box, part_)) {
    for (const Range& rows : chunks_for(box, is_on_accelerator)) {
      range = {range.end, range.end + volume(rows_of(box, rows))};
      all.emplace_back(rows_of(box, rows), range);
    }
  }
  return all;
}

void ShardedParameter::for_each_chunk(ChunkUse use, Location where, std::int64_t count,
                                      const std::function<void(Chunk&)>& visit) const {
  const bool state_is_offloaded = policy_.offload != Offload::none;
  const bool master_is_offloaded = policy_.keeps_gradients() ? state_is_offloaded : policy_.offload == Offload::all;
  for (const auto& place : chunks(where == Location::device && policy_.device.copies_beside())) {
    const Range range = place.second;
    Chunk chunk{.box = place.first};
    const auto place_in = [&](const Tensor& flat) { return rows_in(flat, range).view(shape_of(chunk.box)); };
    const auto load = [&](const Tensor& flat, bool is_offloaded) -> Tensor {
      Tensor stored = place_in(flat);
      if (stored.scalar_type() == at::kFloat && is_offloaded == (where != Location::device)) return stored;
      return policy_.device.allocate(range.size(), at::kFloat, where, Role::buffers).view(stored.sizes()).copy_(stored);
    };
    const auto store = [&](const Tensor& values, const Tensor& flat, const std::string& slot) {
      if (flat.scalar_type() != at::kFloat)
        round_stochastically(values, chunk.box, flat.scalar_type(),
                             rounding_key(policy_.seed, count, spec().name, slot));
      if (!values.is_alias_of(flat)) place_in(flat).copy_(values);
    };

    chunk.gradient = load(gradient_, gradient_is_offloaded());
    if (use.weights != ChunkUse::none) chunk.weights = load(master_, master_is_offloaded);
    for (std::size_t i = 0; use.state != ChunkUse::none && i < optimizer_state_.size(); ++i)
      chunk.state.push_back(load(optimizer_state_[i], state_is_offloaded));
    visit(chunk);
    if (use.weights == ChunkUse::change) {
      store(chunk.weights, master_, StatePiece::weights_slot);
      if (!master_.is_same(working_)) place_in(working_).copy_(chunk.weights);
    }
    for (std::size_t i = 0; use.state == ChunkUse::change && i < optimizer_state_.size(); ++i)
      store(chunk.state[i], optimizer_state_[i], state_names_[i]);
    evict(range);
  }
}

void ShardedParameter::zero_gradient() const {
  if (!policy_.keeps_gradients()) return;
  if (whole_gradient_.defined()) {
    whole_gradient_.zero_();
  } else {
    in_stretches([&](Range range) { rows_in(gradient_, range).zero_(); });
  }
}

void ShardedParameter::blend(double keep, std::span<const float> addend) const {
  const bool keeps_only_part = residency_.whole_weights_are_transient;
  if (keeps_only_part && part_.empty()) return;
  if (keeps_only_part) addend = addend.subspan(part_.begin, part_.size());
  // An upload may still be reading the host's copy.
  if (policy_.offload == Offload::all) policy_.device.synchronize();
  const Tensor values = (keeps_only_part ? working_ : whole_weights_).narrow(0, 0, std::ssize(addend));
  values.mul_(keep).add_(tensor_from(addend, values.device()));
}

void ShardedParameter::refresh_from_master() const {
  if (!master_.is_same(working_))
    in_stretches([&](Range range) { rows_in(working_, range).copy_(rows_in(master_, range)); });
}

std::vector<StatePiece> ShardedParameter::pieces(Portion portion) const {
  std::vector<StatePiece> all;
  if (packed_ && portion != Portion::owned) return all;
  for (const Range& elements : ranges_of(portion)) {
    std::int64_t first = in_part(elements).begin;
    for (const Box& box : boxes_of(spec().box, elements)) {
      if (packed_) {
        all.push_back(
            {StatePiece::weights_slot, &spec(), box, at::empty({0}, policy_.dtype), &policy_.device, packed()});
        continue;
      }
      const auto add = [&](const std::string& slot, const Tensor& part) {
        all.push_back({slot, &spec(), box, part.narrow(0, first, volume(box)).view(shape_of(box)), &policy_.device});
      };
      add(StatePiece::weights_slot, master_);
      for (std::size_t i = 0; i < optimizer_state_.size(); ++i) add(state_names_[i], optimizer_state_[i]);
      first += volume(box);
    }
  }
  return all;
}

void ShardedParameter::gather_from_copies(bool weights_only) const {
  Group& copies = *holders_.copies;
  const Range divided = in_part(partition_.divided(holders_.shards->rank()));
  if (copies.size() == 1 || divided.empty() || packed_) return;
  const auto gather = [&](const Tensor& shares) {
    copies.all_gather({{shares.flatten(), shares[copies.rank()]}}).wait();
  };
  std::vector<Tensor> tensors = weights_only ? std::vector<Tensor>() : optimizer_state_;
  tensors.push_back(master_);
  for (const Tensor& tensor : tensors) {
    const Tensor shares = rows_in(tensor, divided).view({copies.size(), -1});
    if (policy_.offload == Offload::none) {
      gather(shares);
      continue;
    }
    // Groups take only the device's tensors.
    for (const Tensor& slices : shares.split(std::max<std::int64_t>(chunk_elements / copies.size(), 1), 1)) {
      const Tensor buffer =
          policy_.device.allocate(slices.numel(), tensor.scalar_type(), Location::device, Role::buffers)
              .view_as(slices);
      buffer[copies.rank()].copy_(slices[copies.rank()]);
      gather(buffer);
      slices.copy_(buffer);
      evict(divided);
    }
  }
}

}  // namespace keel
