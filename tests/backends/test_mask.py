from gemba_tasks.backends.docker.mask import Mask


def test_a_secret_is_masked_wherever_the_output_is_split():
    text = b"key sk-123456 and {\r\n line-of-a-file\r\n sk-12"
    for cut in range(len(text)):
        mask = Mask(b"sk-123456\n{\n  line-of-a-file\n}")
        shown = mask.feed(text[:cut]) + mask.feed(text[cut:]) + mask.release()
        assert shown == b"key *** and {\r\n ***\r\n sk-12"


def test_a_secret_that_begins_another_leaves_no_part_of_the_longer_one():
    mask = Mask(b"secret\nsecret-and-more")
    assert mask.feed(b"a secret") + mask.feed(b"-and-more secret") + mask.release() == b"a *** ***"
