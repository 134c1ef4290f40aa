#pragma once

#include "data/chat/template_habits.h"

namespace keel {

/// A conversation as a template's variables.
struct TemplateInput {
  jinja::Values messages;
  jinja::Value tools;
  jinja::Value documents;
  jinja::Members variables;
};

/// Whatever the template can print stays as the record gave it, and the rest is put in a form that it can.
TemplateInput in_accepted_forms(const Conversation& conversation, const AcceptedForms& forms);

}  // namespace keel
