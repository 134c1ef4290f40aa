#pragma once

// For a plug-in that adds a device: `registry.add("name", DeviceKind{...})`. docs/extending/devices.md is the guide.
#include "comm/c10d/transport.h"
#include "device/device_kind.h"
#include "keel/plugin.h"
#include "kernels/kernels.h"
