#pragma once

// All of Serrate's C++ interface.

#include "serrate/collate.h"
#include "serrate/convert.h"
#include "serrate/dtype.h"
#include "serrate/error.h"
#include "serrate/image.h"
#include "serrate/io.h"
#include "serrate/math.h"
#include "serrate/meta.h"
#include "serrate/model.h"
#include "serrate/run.h"
#include "serrate/tensor.h"
#include "serrate/threads.h"
