use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn objects(text: impl AsRef<[u8]>) -> Vec<Value> {
    read("test", text.as_ref()).unwrap().into_iter().map(|document| document.object).collect()
}

/// The expected values are what `kubectl label --local -o json` prints.
#[test]
fn values_read_as_kubectl_reads_them() {
    let cases = [
        ("[0644, -0644, 0o17, 0x1F, 0X1f, -0b11, +1, 0]", json!([420, -420, 15, 31, 31, -3, 1, 0])),
        ("[yes, on, n, Y, Off, yEs, tRUE, 'yes']", json!([true, true, false, true, false, "yEs", "tRUE", "yes"])),
        ("{on: 1, n: 2, 0644: 3, 1.0: 4, 1.50: 5}", json!({"true": 1, "false": 2, "420": 3, "1": 4, "1.5": 5})),
        ("[1e3, 1.0, 1., .5, 1.50, 1e400, 1e21]", json!([1000, 1, 1, 0.5, 1.5, "1e400", 1e21])),
        ("[1_000, 089, 1__0, _1, ._5, .5_5]", json!([1000, 89, 10, "_1", "._5", 0.55])),
        ("[1:20, 2001-01-01, 1.2.3, -inf, +nan, 0x]", json!(["1:20", "2001-01-01", "1.2.3", "-inf", "+nan", "0x"])),
        ("[~, null, NULL, nULL, '', 9007199254740993]", json!([null, null, null, "nULL", "", 9007199254740993i64])),
        ("[!!str 1, !!int '12', !!binary aGk=, !own 12, ! 12]", json!(["1", 12, "hi", "12", "12"])),
        ("!!str", json!("")),
        ("{a: 1, a: 2}", json!({"a": 2})),
        ("[&a {x: 1}, {x: 0, <<: *a}, {<<: *a, x: 0}]", json!([{"x": 1}, {"x": 1}, {"x": 0}])),
        ("{<<: [{x: 1}, {x: 2, z: 2}], '<<': 3}", json!({"x": 1, "z": 2, "<<": 3})),
        ("[&name web, *name]", json!(["web", "web"])),
        ("|\r\n  a\r\n  b", json!("a\nb\n")),
        ("", json!(null)),
    ];
    for (text, expected) in cases {
        assert_eq!(objects(format!("v: {text}")), [json!({"v": expected})], "{text}");
    }
}

#[test]
fn files_read_however_they_were_saved() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files = [
        "a: 1\n---\nb: 2\n".into(),
        "\u{feff}---\r\n# nothing\r\n---\r\na: 1\r\n...\r\n---\r\nnull\r\n--- # next\r\nb: 2\r\n---".into(),
        utf16("\u{feff}a: 1\r\n---\r\nb: 2\r\n"),
        "{\"a\":1}\n{\n\t\"b\": 2\n}\n".into(),
        "kind: List\nitems:\n- a: 1\n- {kind: List, items: [b: 2]}\n---\n{kind: List, items: null}".into(),
    ];
    for file in files {
        assert_eq!(objects(&file), [json!({"a": 1}), json!({"b": 2})], "{}", String::from_utf8_lossy(&file));
    }
    assert_eq!(objects("{apiVersion: v1, kind: PodList, items: [{}]}"), [json!({"apiVersion": "v1", "kind": "Pod"})]);
    assert_eq!(objects("{kind: Cart, items: [1]}"), [json!({"kind": "Cart", "items": [1]})]);
    assert_eq!(objects(r#"{"a": "\ud83d\ude00\/"}"#), [json!({"a": "😀/"})]);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let stairs: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let cases = [
        (format!("a0: &a0 lol\n{laughs}").into_bytes(), 8, "aliases expand"),
        (format!("a0: &a0 lol\n{stairs}").into_bytes(), 121, "nested more than"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)).into_bytes(), 1, "nested more than"),
        (b"a: 1\nb: caf\xe9\n".into(), 2, "not UTF-8"),
        ("a: 1\nb: &b [*b]".into(), 2, "contains it"),
        ("a: 1\nb: *gone".into(), 2, "anchor"),
        ("a: 1\nb: .inf".into(), 2, "quotes"),
        ("a: 1\nb: {{ .Values.b }}".into(), 2, "template"),
        ("a: 1\n<<: 2".into(), 2, "needs a map"),
    ];
    for (file, line, words) in cases {
        let error = read("test", &file).unwrap_err();
        assert!(error.line == line && error.message.contains(words), "expected {words} at {line}: {error}");
    }
}

#[test]
fn a_message_finds_the_line_of_its_field() {
    let documents =
        read("test", b"a: 1\n---\nkind: List\nitems:\n- x: 1\n  a:\n    b: 1\n    b.c:\n    - 1\n    - 2\n").unwrap();
    let lines =
        ["a.b.c[1] is odd", "a.b: odd", "a.gone is missing", "about"].map(|text| documents[1].lines.locate(text));
    assert_eq!(lines, [10, 7, 6, 5]);
}

#[test]
fn strings_that_look_like_something_else_are_quoted() {
    let words = "yes y N on 0644 089 1e3 1_000 1__0 1_ 0x_1 0X1f 0O17 0B1 +.5 .5_5 -_1 1_e3 ~ null .inf << --- 1.";
    for word in words.split(' ').chain(["", " a\nb", "a\n\n", "a\r\nb", "a\n---\nb", "a\u{85}b", "a\n\u{2028}b"]) {
        let value = json!({"v": word, word: [word]});
        let written = write(&value);
        assert_eq!(objects(&written), [value], "{written}");
        // To kubectl these are line breaks.
        assert!(!written.contains(['\u{85}', '\u{2028}']), "{written}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_reads_back(text in "[-+._01exobn :#'\"|>&*!%?,\\[{<\\\\\t\r\né]{0,6}") {
        let value = json!({"v": [[text, {"k": text}], {&text: text}]});
        prop_assert_eq!(objects(write(&value)), [value]);
    }
}
