pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

keel_layer(jinja UNITY
  SOURCES builtins/builtin.cpp builtins/container_methods.cpp builtins/globals.cpp builtins/list_filters.cpp
          builtins/number_filters.cpp builtins/tests.cpp builtins/text_filters.cpp builtins/text_methods.cpp
          evaluation.cpp execution.cpp json_reader.cpp json_writer.cpp loop.cpp python/access.cpp python/characters.cpp
          python/formatting.cpp python/objects.cpp python/operators.cpp python/printing.cpp syntax/expressions.cpp
          syntax/lexer.cpp syntax/scopes.cpp syntax/statements.cpp template.cpp value.cpp
  PUBLIC keel_base
  PRIVATE PkgConfig::utf8proc simdjson::simdjson)
set_target_properties(keel_jinja PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
