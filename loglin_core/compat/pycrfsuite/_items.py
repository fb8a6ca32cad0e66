"""A sequence of items that is read once."""

from loglin_core._native.features import Items


class ItemSequence(Items):
    """The attributes of a sequence, converted once for any number of trainers and taggers.

    Parameters
    ----------
    pyseq : iterable of items
        An item is a list of attribute strings, or a dict. There a number or a bool is a value, a
        string makes the attribute ``key:string``, and a dict, list or set takes ``key:`` as prefix.

    Examples
    --------
    >>> ItemSequence([["bias"], {"word": "on", "next": {"length": 3}}]).items()
    [{'bias': 1.0}, {'word:on': 1.0, 'next:length': 3.0}]
    """

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"
