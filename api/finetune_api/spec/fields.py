"""The kinds of value that several sections share."""

from typing import Annotated

from pydantic import Field

from finetune_api.locations import DATA_LOCATION_PATTERN, DNS_NAME, INPUT_PATTERN, LOCATION_PATTERN

QUANTITY_OF_BYTES = r"^[1-9][0-9]{0,8}(\.[0-9]{1,3})?(Mi|Gi|Ti|M|G|T)$"
QUANTITY_OF_CORES = r"^([1-9][0-9]{0,5}m|[1-9][0-9]{0,2}(\.[0-9]{1,3})?|0\.[1-9][0-9]{0,2})$"
HUB_NAME = r"^[A-Za-z0-9][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$"

Name = Annotated[str, Field(min_length=1, max_length=256)]
DataLocation = Annotated[str, Field(pattern=DATA_LOCATION_PATTERN, max_length=1024)]
DataLocations = DataLocation | Annotated[list[DataLocation], Field(min_length=1, max_length=64)]
InputLocation = Annotated[str, Field(pattern=INPUT_PATTERN, max_length=1024)]
Location = Annotated[str, Field(pattern=LOCATION_PATTERN, max_length=1024)]
ObjectName = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=253)]
LabelValue = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=63)]
NameOrNumber = Annotated[int, Field(ge=1)] | Name
Bytes = Annotated[str, Field(pattern=QUANTITY_OF_BYTES)]
Cores = Annotated[int, Field(ge=1)] | Annotated[str, Field(pattern=QUANTITY_OF_CORES)]
Count = Annotated[int, Field(ge=1, le=100_000_000)]
Seconds = Annotated[int, Field(ge=0, le=100_000_000)]


def bytes_in(quantity: str) -> int:
    """Of one that `Bytes` accepts."""
    number = quantity.rstrip("kKMGTPi")
    unit = quantity.removeprefix(number)
    return int(float(number) * (1024 if unit.endswith("i") else 1000) ** ("KMGTP".index(unit[0].upper()) + 1))
