#include "kernels/cuda/attention/attention_back_end.h"

#include <algorithm>

#include "kernels/cuda/attention/aten_results.h"
#include "kernels/cuda/attention/cudnn_attention.h"
#include "kernels/portable/attention.h"

namespace keel::cuda {

AttentionKernel choose_attention_kernel(const Attention& attention, const QueryKeyValue& inputs, int architecture,
                                        const Parts& dropped) {
  if (!dropped.contains(Part::dropout_attention) && suits_dropout_attention(attention, inputs, architecture))
    return AttentionKernel::dropout;
  if (dropped.contains(Part::attention) || !suits_flash_attention(attention, inputs, architecture))
    return AttentionKernel::portable;
  return !dropped.contains(Part::cudnn_attention) && suits_cudnn_attention(attention, inputs, architecture)
             ? AttentionKernel::cudnn
             : AttentionKernel::flash;
}

AttentionKernel AttentionBackEnd::choose(const Attention& attention, const QueryKeyValue& inputs,
                                         std::initializer_list<Tensor> others) const {
  return std::ranges::all_of(others, has_aligned_rows)
             ? choose_attention_kernel(attention, inputs, gpu_.architecture(), dropped_)
             : AttentionKernel::portable;
}

// A rehearsal stands for samples of any lengths, so after cuDNN it also takes the memory of flash attention.

void AttentionBackEnd::forward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                               const Tensor& log_sum) {
  switch (choose(attention, inputs, {out})) {
    case AttentionKernel::portable:
      return portable::attend(attention, inputs, out, log_sum);
    case AttentionKernel::dropout:
      return dropout_.forward(attention, inputs, out, log_sum);
    case AttentionKernel::cudnn:
      attend_by_cudnn(gpu_, attention, inputs, out, log_sum);
      if (!out.is_meta()) return;
      [[fallthrough]];
    case AttentionKernel::flash:
      return flash_.forward(attention, inputs, out, log_sum);
  }
}

void AttentionBackEnd::backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                                const Tensor& log_sum, const Tensor& out_gradient, const QueryKeyValue& gradients) {
  switch (choose(attention, inputs, {out, out_gradient, gradients.query, gradients.key, gradients.value})) {
    case AttentionKernel::portable:
      portable::attend_backward(attention, inputs, out, log_sum, out_gradient, gradients);
      return portable::turn_back(kernels_, attention, gradients);
    case AttentionKernel::dropout:
      dropout_.backward(attention, inputs, out, log_sum, out_gradient, gradients);
      return portable::turn_back(kernels_, attention, gradients);
    case AttentionKernel::cudnn:
      place_gradients(kernels_, attention.angles,
                      attend_backward_by_cudnn(gpu_, attention, inputs, out, log_sum, out_gradient), gradients);
      if (!out.is_meta()) return;
      [[fallthrough]];
    case AttentionKernel::flash:
      return flash_.backward(attention, inputs, out, log_sum, out_gradient, gradients);
  }
}

}  // namespace keel::cuda
