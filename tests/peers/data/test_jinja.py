"""keel's Jinja against the environment that transformers renders chat templates in."""

# A snippet is one line, however long.
# ruff: noqa: E501

import itertools

from jinja_peer import compare

VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be <brief> & 'kind' "},
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Grüße, 世界 🦀"}]},
        {"role": "assistant", "content": None, "calls": [{"name": "Sum", "arguments": {"b": 1.0, "a": [2, True]}}]},
        {"role": "user", "content": "Thanks"},
    ],
    "schema": {"type": "array", "items": {"type": "string"}, "pop": 1},
    "wide": {f"key{number * 7 % 40}": number for number in range(40)},
    "big": 123456789012345678901234567890,
    "tree": [{"name": "a", "below": [{"name": "b", "below": [{"name": "c"}]}]}, {"name": "d"}],
}

# One of each type, with the awkward cases of text and numbers.
VALUES = r"""
missing; none; true; false; 0; 3; -7; 2.5; -0.0; 1e16; 1e-5; ''; '12'; ' 3.75 '; 'ß ǆ ΟΔΟΣ it\'s-a_b (x)'
'\u3000a, b\n\nc\x1c\r\n'; ('<b>' | safe); []; [3, 1, 2]; ['b', 'A', 'a']; (1,); (1, 'x'); {}; {'b': 1, 'A': none}
"""

FILTERS = r"""
string; length; list; first; last; reverse | list; join; join(', '); sort; sort(true, true); unique | list; min; max; sum
items | list; dictsort; dictsort(true, reverse=true); int; int(9); int(base=16); float; abs; round; round(1, 'ceil')
round(-1); upper; lower; title; capitalize; trim; trim('1 '); center(9); indent; indent('>', true, true); wordcount
truncate(5, leeway=0); truncate(6, true, '~', 1); replace('a', '<'); replace('', '.', 2); escape; forceescape; safe + '<'
tojson; tojson(indent=2); tojson(true); tojson(indent=0, sort_keys=true); tojson(separators=(',', ':')); default('d')
default('d', true); select | list; reject('string') | list; map('string') | list; batch(2, 0) | list; slice(2, 0) | list
urlencode; format
"""

TESTS = """
defined; undefined; none; boolean; true; false; integer; float; number; string; mapping; sequence; iterable; callable
escaped; lower; upper; odd; even; divisibleby 3; sameas none; sameas false; in [0, '', (1,)]; not gt(1); ne 3
"""

METHODS = r"""
strip(); lstrip(' \u3000a'); rstrip('\n'); split(); split(None, 1); rsplit(None, 1); split(' '); rsplit(' ', maxsplit=2)
split(''); splitlines(); splitlines(true); startswith(('1', 'ß')); startswith('2', 1); endswith(')'); find('a'); rfind(' ')
find(' ', 2); find('s', -12, -1); index('a'); count('a'); count(''); title(); capitalize(); swapcase(); casefold(); zfill(5)
ljust(5, '·'); rjust(4); center(5, '*'); center(6); partition(' '); rpartition('?'); removeprefix('1'); removesuffix('2')
replace(' ', '&', 1); join(['<', 'y']); isdigit(); isalpha(); isalnum(); isspace(); islower(); isupper(); isascii()
get('b'); get('z'); get('z', 4); keys(); values(); items(); append(1); pop(); update({}); nothing()
"""

EXPRESSIONS = r"""
1 + 2 * 3 ** 2; 2 ** 3 ** 2; -2 ** 2; 2 ** -1; 2 ** 70; 7 // 2; -7 // 2; 7 % -3; 1 / 4; 6 / 3; 0.1 + 0.2; 1e22; 1.5e-7
123456789012345.6; 1_000 + 0x1f + 0b11 + 0o7; big; big + 1; -big // 7; big > 5; big == big + 0; [big] | tojson; big | float
1 < 2 < 3; 1 < 2 > 3; not 1 == 2; not 'a' in 'b'; 'a' ~ 1 + 2; 1 + 2 ~ 3; -3 | abs; 'a' 'b' "c"; 1, 2; (); (1)
'a' if 0; 'a' if 0 else 'b' if 1 else 'c'; ('a' if 0) is defined; '' or [] or 0; 1 and 'x'; missing and missing.x
'\x41\101\u00e9\U0001F980\q\\\"'; ['it\'s', '"', '\'"', '\t\x00\x7f\xa0\u200b é🦀']; '\x7f\x1f\u2028"\\' | tojson
{1: 'a', 1.0: 'b', true: 'c', '1': 'd', none: 0, (1, 2): 3}; {2: 1, 10: 2} | tojson(sort_keys=true); {none: 1, 1.5: 2} | tojson
{'a': 1, 'b': 2, 'a': 3}; {'a': 1, 'b': 2} == {'b': 2, 'a': 1}; {[]: 1}; {1: 2}[1]; {'a': {'b': {}}}; [[1, [2]]].0.1.0
wide; wide.key21; wide['key40']; wide | dictsort | first; dict(wide, key0='x').key0; dict([('a', 1)], b=2); dict(**schema)
schema.items is callable; schema['items']; schema.pop; schema['pop']; schema.type; schema.items.type; {}['items'] is defined
schema | attr('type'); messages[9]; messages[9].role; messages[-1].role; none.x; messages[0].nothing.more; messages
messages | tojson(indent=4); messages | tojson(ensure_ascii=true, indent='\t'); messages | tojson(colour=1)
messages | map(attribute='role') | unique | join('/'); messages | map(attribute='calls.0.name', default='-') | list
messages | selectattr('role', 'equalto', 'user') | list | length; messages | rejectattr('content') | first
messages | selectattr('role', 'in', ['tool']) | first; 'yes' if messages | selectattr('role', 'eq', 'x') else 'no'
messages | select | length; messages | select | last; messages | select | tojson; (messages | select)[0]; [1] | select('x') | list
messages | sort(attribute='role') | map(attribute='role') | list; messages | join(',', attribute='role')
messages | groupby('role') | map(attribute='grouper') | list; messages | groupby('role') | map('last') | map('length') | list
[[2, 'b'], [1, 'c'], [1, 'a']] | sort(attribute='0,1'); [[1], [2]] | sum(start=[]); tree | max(attribute='name')
['a b'] | map('replace', ' ', '_') | list; [1, 'a'] | sort; range(5, 0, -2) | list; range(1, 4); range(4)[-1]; range(200000) | length
'%s and %r' % ('a', 'b'); '%5d|%-5d|%05d|%+d|%x|%#o' % (1, 2, -3, 4, 255, 8); '%.2f %e %g %%' % (2.675, 1234.5, 1e-5)
'%(a)s' % {'a': [1]}; '%s' % [1, 2]; '%s %s' % (1,); '%s' % (1, 2); '%d' % 'a'; '%d' % 2.9; '%.2s|%3s|%c' % ('éèê', 'é', 233)
'%s=%d' | format('a', 1); '%(k)s' | format(k=2); ('<%s>' | safe) % '&'; ('<{}>' | safe).format('&'); '<' + ('>' | safe) + '"'
'{} {}'.format(1, 'a'); '{1}{0}{{}}'.format('a', 'b'); '{x[role]} {x.role!r}'.format(x=messages[0]); '{}'.format(); '{'.format()
'{:>6}|{:*^7}|{:<3}|{:03d}|{:,}|{:.2f}|{:8.3e}|{:.1%}|{:#x}'.format('é', 'ab', 1, 7, 1234567, 2.5, 1234.5, 0.256, 255)
'{:{w}}|{:.3}|{:+}|{}'.format('a', 1.0, 2, none, w=3); '{:d}'.format('a'); '{:5}'.format(none); 2.675 | round(2); 0.5 | round
'1_0' | int; '1e3' | int; 'nan' | float; ['-inf' | float] | tojson; 'ﬁn İ' | upper; 'İ' | lower; 'ßa'.title()
strftime_now('%d %b %Y, %A %-d %H:%M %%z%z'); raise_exception('no'); 1 | nothing; 1 | nothing if 0; 1 is nothing; 1 +; (1; 'a
"""

STATEMENTS = r"""
{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}
{% for i in [1, 2] %}{{ b }}{% if i == 1 %}{% set b = 5 %}{% endif %}{{ b }};{% endfor %}{{ b }}{{ i }}
{% if false %}{% set big = 1 %}{% endif %}{{ big }}
{% for i in [1] %}[{{ big }}]{% endfor %}{% set big = 1 %}{{ big }}
{% set messages = messages[1:] %}{{ messages | length }}
{% set a, (b, c) = 1, 'xy' %}{{ c }}{{ b }}{{ a }}
{% set a, b = [1] %}
{% set n = namespace(t='', l=[]) %}{% for i in 'abc' %}{% set n.t = n.t + i + n.t %}{% set n.l = n.l + [n.t] %}{% endfor %}{{ n.l }}
{% set n = namespace({'a': 'x' * 2}, b=1) %}{% set old = n.a %}{% set n.a = n.a ~ n.b %}{{ old }} {{ n['a'] }} {{ n.c }}
{% set n = namespace() %}{% set n.a, n.b = 1, 2 %}{% set n.c %}x{% endset %}{% set n._d = 1 %}{{ n.a, n.b, n.c, n._d }}
{% set d = {} %}{% set d.a = 1 %}
{% set s | upper | replace('A', '-') %}a{% set t = 1 %}b{% endset %}{{ s }}{{ t }}
{% filter trim | upper %} a{{ 1 }} {% endfilter %}|
{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}{{ b }}
{% for m in messages %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, loop.length }}{% endfor %}
{% for i in 'aab' %}{{ loop.previtem }}<{{ loop.cycle(1, 2) }}{{ loop.changed(i) }}>{{ loop.nextitem }} {% endfor %}
{% for i in range(9) if i is odd %}{{ i }}/{{ loop.length }}{{ ',' if not loop.last }}{% else %}none{% endfor %}
{% set n = namespace(on=true) %}{% for i in range(5) if n.on %}{{ i }}{% set n.on = i < 2 %}{% endfor %}
{% for i in [1, 2] %}{% for j in [7, 8] if loop.first %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}
{% for i in missing %}a{% else %}b{% endfor %}{% for k in schema %}{{ k }}{% endfor %}{% for k, v in wide | items %}{{ v }}{% endfor %}
{% for i in none %}{% endfor %}
{% for i in range(6) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% for i in [1] %}{% break %}{% else %}else{% endfor %}{% for i in [1] %}{% continue %}{% else %}else{% endfor %}
{% for i in [1, 2] %}{{ i }}{% set s %}x{% break %}{% endset %}{{ s }}{% endfor %}
{% break %}
{% for t in tree recursive %}{{ loop.depth }}{{ t.name }}({{ loop(t.below) }}){{ t.name }}{% endfor %}
{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}
{% macro f(a, b=a ~ '!', c=none) %}{{ a }} {{ b }} {{ c }};{% endmacro %}{{ f(1) }}{{ f(1, c=3) }}{{ f(*[1, 2]) }}{{ f() }}
{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}
{% macro f(a) %}{% endmacro %}{{ f(b=2) }}
{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, 3, z=1, y=2) }}{{ f(a=1) }}
{% macro f(n) %}{% if n %}{% set m = n %}{{ f(n - 1) }}{{ m }}{% endif %}{% endmacro %}{{ f(60) | length }}{{ f(3) }}
{% macro f() %}{{ g() }}{{ late }}{{ i }}{% endmacro %}{% macro g() %}g{% endmacro %}{% set late = 1 %}{% for i in [5] %}{{ f() }}{% endfor %}
{% macro f(a) %}{% macro g(b) %}{{ a }}{{ b }}{% endmacro %}{{ g(1) }}{% endmacro %}{{ f('<') + '>' }}
{% macro f(n) %}{{ n.a }}{% set n.a = 2 %}{% endmacro %}{% set n = namespace(a=1) %}{{ f(n) }}{{ n.a }}
{% macro box(t) %}<{{ caller(t) }}>{% endmacro %}{% for i in [1, 2] %}{% call(x) box('t') %}{{ x }}{{ i }}{% endcall %}{% endfor %}
{% macro f(n) %}{% if n %}{% call f(n - 1) %}{{ n }}{% endcall %}{% endif %}{{ caller() if caller }}{% endmacro %}{{ f(2) }}
{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}
{% set j = joiner('|') %}{% set c = cycler('a', 'b') %}{% for i in range(3) %}{{ j() }}{{ c.next() }}{{ c.current }}{% endfor %}
é{% for i in 'üb' %}<{% generation %}{{ i }}{% set k = 1 %}!{% endgeneration %}{{ k }}>{% endfor %}
{% macro f(t) %}{% generation %}{{ t }}{% endgeneration %}{% endmacro %}é{{ f('üü') }}b
{% if 0: %}a{% elif none %}b{% else: %}c{% endif %}{% print 1 %}
{% raw %}{{ a }} {% b %}{% endraw %} {%- raw -%} c {%- endraw -%} d { } {{ '}}' }}{{ {'a': {'b': 1}} }}
{% if 1 %}
{% endif %}
{% for i in [1] %}{% endif %}
{% do messages.append(1) %}
{% include 'other' %}
{# open
"""


def listed(text):
    return [part for line in text.strip().splitlines() for part in line.split("; ")]


def assert_same(templates, least_rendered):
    differences, rendered = compare(templates, [VARIABLES])
    assert not differences, "\n".join(map(str, differences))
    assert rendered >= least_rendered * len(templates)


def test_filters_tests_and_methods_on_every_type():
    uses = [f" | {use}" for use in listed(FILTERS)] + [f" is {use}" for use in listed(TESTS)]
    uses += [f".{use}" for use in listed(METHODS)]
    uses += listed("[0]; [-1]; [9]; ['b']; [1:]; [:-2]; [::-1]; [4:1:-2]; [true]; ['a':]; .b")
    assert_same([f"{{% set v = {value} %}}{{{{ [v{use}] }}}}" for value in listed(VALUES) for use in uses], 0.45)


def test_operators_on_every_pair_of_types():
    values = listed("missing; none; true; 0; -7; 2.5; 'ab'; ('<' | safe); [2.5]; (0,); {'ab': 1}")
    operators = listed("+; -; *; /; //; %; ~; ==; <; >=; in")
    assert_same([f"{{{{ [{a} {how} {b}] }}}}" for a, how, b in itertools.product(values, operators, values)], 0.3)


def test_expressions():
    assert_same([f"{{{{ {expression} }}}}" for expression in listed(EXPRESSIONS)], 0.8)


def test_statements():
    assert_same(STATEMENTS.strip().splitlines(), 0.7)


def test_white_space_around_tags():
    tags = ["{{< 1 >}}", "{%< set a = 1 >%}", "{#< note >#}", "{%< raw >%}\n r\n {%< endraw >%}"]
    marked = [tag.replace("<", a).replace(">", b) for tag in tags for a in ("", "-", "+") for b in ("", "-", "+")]
    gaps = ["", " \t", "\n", "x \r\n\u00a0 ", "\n\n x "]
    assert_same([f"{before}{tag}{after}{tag}{after}" for tag in marked for before in gaps for after in gaps], 0.8)
