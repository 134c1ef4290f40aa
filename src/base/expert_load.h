#pragma once

namespace keel {

/// How evenly an update's tokens were spread. A load is a multiple of the even share.
struct ExpertLoad {
  double balance_loss = 0;  ///< The mean over layers and samples.
  double most = 0;          ///< Of any expert in any layer.
  double least = 0;
};

}  // namespace keel
