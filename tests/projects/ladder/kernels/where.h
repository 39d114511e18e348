#pragma once

#include <opwright/kernel.h>
#include <string.h>

// Every folder defines this same template, each with its own FOLDER.
template <class T>
void Where(ow::Context& ctx, ow::In<T>, std::optional<ow::In<T>>, ow::Dynamic<uint8_t> text) {
  char words[100];
  const int size = snprintf(words, sizeof words, "%s%s%s", FOLDER, SEPARATOR, ctx.target().data());
  memcpy(text.allocate({size}).data(), words, size);
}
