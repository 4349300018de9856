import pytest

from glueball import np
from glueball.nd.core.value_checks import checked
from helpers import Counted

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("hybridize", [False, True])
def test_the_first_bad_value_in_c_order_is_named(hybridize):
    block, x = Counted(lambda x: checked(x.T, x.T < 0, "no {}", IndexError), hybridize), np.ones((30, 40))
    assert block(x).tolist() == x.T.tolist()
    x[2, 35], x[20, 30], x[29, 39] = -1, -2, -3
    with pytest.raises(IndexError, match=r"no -2\.0"):
        block(x).wait_to_read()
