#pragma once

#include "tokenizer/steps/aligned_text.h"

namespace keel::tokenizer {

struct NormalForm {
  bool compatibility;  ///< The K of NFKC and NFKD.
  bool composed;       ///< The C of NFC and NFKC.
};

TextBuffer to_normal_form(const TextView& source, NormalForm form);

}  // namespace keel::tokenizer
