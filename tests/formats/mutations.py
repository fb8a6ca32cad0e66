"""Ways to damage a file: as bytes, as text, and as a model file that keeps a valid checksum."""

import json
import re
import zlib

import numpy as np
import safetensors.numpy

from loglin_core.formats import model_file

WHOLES = [-1, 0, 1, 2, 3, 7, 64, 255, 1000, 20_001, 2**27, 2**31 - 1, 2**32 - 1, 2**63 - 1]
REALS = [-0.0, -1.0, 0.5, 1e-320, 1e30, 1e150, 1e308, -1e308, np.inf, -np.inf, np.nan]
PIECES = [
    *" \t\n\r\0\f\x1c\x85\xa0\u2028\ufeff\"'\\#%,;:|.-=()[]{}<>^/²٣İé",
    *("\n\n", "\r\n", "/*", "//", "->", "1e999", "9" * 5000, "-DOCSTART-", "/d800/"),
    *map(str, WHOLES + REALS),
]
VALUES = [
    *(None, True, False, "", "x", "auto", "\ud800", 10**400, [], [[]], [0], ["a", "a"], [None]),
    *({"dict": []}, {"collection": "tuple", "of": []}, {"bytes": "00"}, *WHOLES, *REALS),
]
DTYPES = ["bool", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]


def of_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        used = [k for k in range(at - at % 4, len(data), 4)[:600] if any(data[k : k + 4])]
        at, n = used[0] if used else at, random.randrange(20)
        word = int.from_bytes(data[at : at + 4], "little")
        word = random.choice([word + 1, word - 1, word + 4, word - 4, other, *WHOLES]) % 2**32
        swaps = (4, word.to_bytes(4, "little")), (1, random.randbytes(1)), (n, data[other:][:n])
        ((width, new),) = random.choices([*swaps, (n, b""), (len(data), b"")], [10, 4, 3, 1, 1])
        data[at : at + width] = new
    return bytes(data)


def of_text(data, random):
    text = data.decode(errors="surrogateescape")
    for _ in range(random.choice([1, 1, 2, 3, 8])):
        parts = re.findall(random.choice([r"\w+|\W", r"\S+|\s", r".*\n|.+", r"\d+|\D+"]), text)
        at, other = random.randrange(len(parts) + 1), random.choice(parts or [""])
        new = random.choice(["", other, other.swapcase(), *random.sample(PIECES, 2)])
        if random.random() < 0.01:
            new *= 20_000 // (len(new) + 1)
        parts[at : at + random.choice([0, 1, 1, 1, 1, 2, 5])] = [new]
        text = "".join(parts[: at + 1] if random.random() < 0.03 else parts)
    data = text.encode(errors="surrogateescape")
    return of_bytes(data, random) if random.random() < 0.03 else data


def opened(data):
    """Return a model file's tensors and its entry."""
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    tensors = sorted(safetensors.numpy.load(data).items())
    tensors = {name: tensor for name, tensor in tensors if not name.startswith("padding")}
    return tensors, json.loads(header["__metadata__"]["loglin"])


def forged(tensors, entry):
    """Return a model file of any contents, under a valid checksum."""
    data = bytearray(safetensors.numpy.save(tensors, {"loglin": json.dumps(entry)}))
    at = data.index(model_file.CHECKSUM_MARK) + len(model_file.CHECKSUM_MARK)
    data[at : at + 8] = model_file.checksum(data, at)
    return bytes(data)


def of_model(data, random):
    if random.random() < 0.02:
        return of_bytes(data, random)
    tensors, entry = opened(data)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        places = list(_places(entry["record"])) or [(entry, "kind")]
        holder, key = random.choice(places)
        arrays = [each for each, k in places if k == "array" and str(each[k]) in tensors]
        if arrays and random.random() < 0.4:
            _change_tensor(random.choice(arrays), tensors, random)
        else:
            other, its_key = random.choice(places)
            holder[key] = json.loads(json.dumps(_changed(holder[key], other[its_key], random)))
    return forged(tensors, entry)


def _places(value):
    """Yield each container and key, but for the names of fields and most of a long list."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:16]:
            if not (key == 0 and len(value) == 2 and isinstance(value[0], str)):
                yield value, key
            if not (key == 1 and value[0] == "summary"):
                yield from _places(value[key])


def _changed(value, other, random):
    if random.random() < 0.5:
        return random.choice([other, *random.sample(VALUES, 3)])
    if isinstance(value, list):
        return random.choice([value[1:], value[:-1], value[::-1], value + value[-1:], [value]])
    if isinstance(value, str) and value.isascii():
        return of_text(value.encode(), random).decode(errors="replace")
    if isinstance(value, int):
        return random.choice([value + 1, value - 1, not value, *random.sample(WHOLES, 2)])
    return random.choice(VALUES)


def _change_tensor(described, tensors, random):
    array = tensors[str(described["array"])]
    if described.pop("deflated", None) and random.random() < 0.9:
        inflated = zlib.decompress(array.tobytes())
        wide = described["dtype"] == "float64" and not len(inflated) % 8
        array = np.frombuffer(inflated, np.float64 if wide else np.uint8)
    array = np.array(array, np.float64 if array.dtype.kind == "f" else np.int64, ndmin=1)
    if (array == -1).any() and random.random() < 0.2:  # a hash table: move keys, or fill it
        array = random.choice([np.roll(array, random.randint(1, 12)), np.maximum(array, 0)])
    elif array.size and random.random() < 0.7:
        used = np.flatnonzero(array != -1).tolist() or [0]  # most slots of a hash table are empty
        at = random.choice(
            [0, -1, slice(None), random.randrange(array.size), *random.choices(used, k=3)]
        )
        near = array.flat[random.randrange(array.size)]
        extremes = REALS if array.dtype.kind == "f" else WHOLES
        array.flat[at] = random.choice([near, near + 1, near - 1, *random.sample(extremes, 3)])
    elif random.random() < 0.8:
        shapes = [array[1:], array[..., :-1], array[:0], array[::-1], array.T, array[None]]
        array = random.choice([*shapes, array.ravel(), np.concatenate([array, array[-1:]])])
    else:
        described["dtype"] = random.choice(DTYPES)
    tensors[str(described["array"])] = np.ascontiguousarray(array)
