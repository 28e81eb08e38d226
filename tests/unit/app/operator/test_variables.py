from lakepact_app.operator.variables import Variables


def test_a_message_loses_each_value_however_the_server_quotes_it():
    variables = Variables({"URL": "https://hooks.example.com/T0/key", "PASSWORD": "a\\b"})
    message = "https://hooks.example.com/T0/key, hooks.example.com, a\\b and " + repr("a\\b")
    assert variables.hide(message) == "***, ***, *** and '***'"


def test_a_value_is_substituted_once_and_a_doubled_dollar_stays_text():
    assert Variables({"A": "${B}", "B": "b"}).substitute("${A} $${A}") == "${B} ${A}"
