// How a map travels between nodes. Of its five arrays, the first holds a token for the native map.
// The second holds the inputs that it was made from, in case it is no longer kept.
#pragma once

#include "ort/call.h"

namespace tfsc::ort {

void KernelMap(Call& call);
void TableMap(Call& call);
HeldMap NextMap(Call& call);

}  // namespace tfsc::ort
