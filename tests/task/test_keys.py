import pyarrow as pa

from qfbench.task.columns import category_keys


def test_keys_are_the_published_fnv1a_values():
    keys = category_keys(["", "a", "foobar", None])
    assert keys.tolist() == [0xCBF29CE484222325, 0xAF63DC4C8601EC8C, 0x85944171F73967E8, 0]


def test_every_arrow_layout_gives_the_same_keys():
    texts = ["x", None, "é", "18446744073709551615", None, "x"]
    expected = category_keys(texts).tolist()
    array = pa.array(texts)
    assert category_keys(array.dictionary_encode()).tolist() == expected
    assert category_keys(pa.chunked_array([array[:2], array[2:]])).tolist() == expected
    assert category_keys(pa.array(texts, pa.large_string())[1:5]).tolist() == expected[1:5]
    assert category_keys([]).tolist() == []
    assert category_keys([None]).tolist() == [0]


def test_a_long_text_has_one_key_in_any_company():
    texts = ["é" * 3000, "", *map(str, range(40))]
    alone = [category_keys([text])[0] for text in texts]
    assert category_keys(texts).tolist() == alone
    assert set(category_keys(texts[:1] * 40)) == {alone[0]}
