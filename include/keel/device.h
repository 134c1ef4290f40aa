#pragma once

#include "device/device_kind.h"
#include "keel/plugin.h"

// For a plug-in that adds a device: `registry.add("name", DeviceKind{...})`. docs/extending/devices.md is the guide.
