#include "models/gemma4/per_layer_inputs.h"

#include <cmath>
#include <numbers>

#include "kernels/autograd.h"

namespace keel {

PerLayerInputs::PerLayerInputs(ModelBuilder& builder, const PerLayerSpec& spec)
    : spec_(spec),
      table_(builder.split({spec.prefix + "embed_tokens_per_layer.weight",
                            {spec.table_rows, spec.layers * spec.width},
                            spec.embedding.words.initialiser},
                           0, builder.share(spec.table_rows))),
      projection_(builder,
                  {spec.prefix + "per_layer_model_projection", false, spec.embedding.words.initialiser.deviation},
                  {spec.embedding.words.shape[1], spec.layers * spec.width, LinearSplit::replicated}),
      norm_(declare_norm(builder, {spec.prefix + "per_layer_projection_norm", NormKind::rms, spec.eps}, spec.width)) {}

BlockTraits PerLayerInputs::traits() const {
  return {.outputs = {{hidden_name, projection_.inputs()}, {per_layer_name, projection_.outputs()}},
          .cost = static_cast<double>(projection_.inputs() * projection_.outputs())};
}

Activations PerLayerInputs::forward(const Pass& pass, const Activations& inputs) const {
  const auto [passed_on, embedded] = ops::fork(pass, inputs.at(hidden_name));
  const Tensor projected = ops::scale(pass, 1 / spec_.embedding.scale, projection_(pass, embedded));
  const Tensor rows =
      ops::leave_split(pass, ops::look_up(pass, *table_, pass.batch.tokens, spec_.embedding.padding_id));
  const Tensor sum = ops::add(pass, ops::normalise(pass, norm_, projected).features.tensor,
                              scale_embedding(pass, std::sqrt(static_cast<double>(spec_.width)), rows));
  return {{hidden_name, passed_on.tensor}, {per_layer_name, ops::scale(pass, 1 / std::numbers::sqrt2, sum)}};
}

Tensor take_layer_input(const Pass& pass, Tensor& all, Range columns) {
  Operation operation({all});
  const Tensor own = pass.new_rows(all.size(0), columns.size()).copy_(columns_in(all, columns));
  const Tensors outputs = operation.finish({all, own}, [&pass, columns, width = all.size(1)](const Tensors& gradients) {
    const Tensor of_all = gradients[0].defined() ? gradients[0] : pass.new_rows(gradients[1].size(0), width).zero_();
    columns_in(of_all, columns).add_(gradients[1]);
    return Tensors{of_all};
  });
  all = outputs[0];
  return outputs[1];
}

}  // namespace keel
