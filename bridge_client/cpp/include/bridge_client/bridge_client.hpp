// Connects a simulator to a trainer. See `connect` in client.hpp.
#pragma once

#include "bridge_client/client.hpp"
#include "bridge_client/episode.hpp"
#include "bridge_client/errors.hpp"
#include "bridge_client/space.hpp"
#include "bridge_client/value.hpp"
