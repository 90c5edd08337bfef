"""make_release1_api.py BUILD HEADER...: how release1/api.txt was made, from the build folder of release 0.1.0.

It needs libclang's Python bindings. Each header gets a line `header PATH`, and then lines of three kinds:

    reaches PATH    a header that it includes
    name NAME       what it declares in a namespace
    use CODE        C++ that calls a function, or fills a struct, as a program of that time could
"""

import sys
from pathlib import Path

from clang.cindex import AccessSpecifier, CursorKind, Index, TypeKind

RECORDS = {CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL}
NAMED = RECORDS | {
    CursorKind.CLASS_TEMPLATE,
    CursorKind.CONCEPT_DECL,
    CursorKind.ENUM_DECL,
    CursorKind.FUNCTION_DECL,
    CursorKind.FUNCTION_TEMPLATE,
    CursorKind.TYPE_ALIAS_DECL,
    CursorKind.TYPE_ALIAS_TEMPLATE_DECL,
    CursorKind.VAR_DECL,
}


def full_name(cursor):
    parent = cursor.semantic_parent
    return cursor.spelling if parent.kind == CursorKind.TRANSLATION_UNIT else f"{full_name(parent)}::{cursor.spelling}"


def spelled(type_):
    return type_.get_canonical().spelling


def calls(function, callee):
    """With every argument, and with only those that have no default."""
    parameters = list(function.get_arguments())
    values = [f"an<{spelled(parameter.type)}>()" for parameter in parameters]
    required = sum("=" not in [token.spelling for token in parameter.get_tokens()] for parameter in parameters)
    return [f"{callee}({', '.join(values[:count])})" for count in sorted({required, len(values)})]


def function_uses(function, callee):
    if function.is_deleted_method():
        return []
    return [f"USE({spelled(function.result_type)}) {{ return {call}; }}" for call in calls(function, callee)]


def method_uses(method, owner):
    const = "const " if method.is_const_method() else ""
    uses = function_uses(method, f"an<{const}{owner}&>().{method.spelling}")
    if method.is_virtual_method():  # whoever overrides it needs the very signature
        parameters = ", ".join(spelled(parameter.type) for parameter in method.get_arguments())
        pointer = f"{spelled(method.result_type)} ({owner}::*)({parameters}) {const}".strip()
        uses.append(f"USE({pointer}) {{ return &{owner}::{method.spelling}; }}")
    return uses


def record_uses(record):
    name = full_name(record)
    members = list(record.get_children())
    public = [member for member in members if member.access_specifier == AccessSpecifier.PUBLIC]
    fields = [member for member in public if member.kind == CursorKind.FIELD_DECL]
    uses = []
    if fields:
        reads = " ".join(f"has<{spelled(field.type)}>(an<{name}&>().{field.spelling});" for field in fields)
        uses.append(f"USE(void) {{ {reads} }}")
    plain = record.kind == CursorKind.STRUCT_DECL and not any(
        member.kind in (CursorKind.CONSTRUCTOR, CursorKind.CXX_BASE_SPECIFIER, CursorKind.CXX_ACCESS_SPEC_DECL)
        or member.is_virtual_method()
        or member.spelling.split("<")[0] == record.spelling  # a constructor template
        for member in members
    )
    if fields and plain and all(field.type.get_canonical().kind != TypeKind.CONSTANTARRAY for field in fields):
        values = [f"an<{spelled(field.type)}>()" for field in fields]
        named = [f".{field.spelling} = {value}" for field, value in zip(fields, values)]
        uses += [f"USE({name}) {{ return {{{', '.join(items)}}}; }}" for items in (values, named)]
    for member in public:
        if member.kind == CursorKind.CONSTRUCTOR and not record.is_abstract_record():
            uses += function_uses(member, f"(void)new {name}")
        elif member.kind == CursorKind.CXX_METHOD:
            uses += method_uses(member, name)
        else:
            uses += type_uses(member)
    return uses


def type_uses(cursor):
    if cursor.kind in RECORDS and cursor.is_definition():
        return record_uses(cursor)
    if cursor.kind == CursorKind.ENUM_DECL:
        items = [item for item in cursor.get_children() if item.kind == CursorKind.ENUM_CONSTANT_DECL]
        values = " && ".join(f"int({full_name(item)}) == {item.enum_value}" for item in items)
        return [f"static_assert({values});"]
    return []


def declarations(namespace, path):
    for cursor in namespace.get_children():
        if cursor.location.file is None or cursor.location.file.name != path:
            continue
        if cursor.kind == CursorKind.NAMESPACE and cursor.spelling not in ("detail", "CLI"):
            yield from declarations(cursor, path)
        elif cursor.kind in NAMED and cursor.semantic_parent.kind == CursorKind.NAMESPACE:
            if cursor.kind not in RECORDS or (cursor.is_definition() and cursor.type.get_num_template_arguments() < 0):
                yield cursor


def main():
    include = Path(sys.argv[1]) / "include"
    headers = sys.argv[2:]
    everything = "".join(f"#include <tessera/{header}>\n" for header in headers if header.endswith(".h"))
    flags = ["-std=c++20", "-DTESSERA_WITH_CUDA=0", f"-I{include}"]
    unit = Index.create().parse("all.cpp", flags, [("all.cpp", everything)])
    for fault in unit.diagnostics:
        print(fault, file=sys.stderr)
    for header in headers:
        path = include / "tessera" / header
        lines = [f"reaches {line[18:-1]}" for line in path.read_text().splitlines() if "#include <tessera/" in line]
        for cursor in declarations(unit.cursor, str(path)):
            if not cursor.spelling.startswith("<"):  # a deduction guide
                lines.append(f"name {full_name(cursor)}")
            is_function = cursor.kind == CursorKind.FUNCTION_DECL
            uses = function_uses(cursor, full_name(cursor)) if is_function else type_uses(cursor)
            lines += [f"use {use}" for use in uses]
        print(f"header {header}", *dict.fromkeys(lines), sep="\n")


main()
