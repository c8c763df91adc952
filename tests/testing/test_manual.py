from tests.pages import blocks


def test_the_pages_tests_pass():
    namespace = {}
    for block in blocks("docs/testing.md", "python"):
        exec(block.code, namespace)
    tests = [test for name, test in namespace.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()
