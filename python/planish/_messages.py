"""Chat messages, in the form that transformers takes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._errors import ArgumentError
from ._image import Image, Images, as_image, as_images

Message = Mapping[str, Any]
Messages = str | Iterable[Message]

_IMAGE_SOURCES = ("image", "path")


def are_messages(prompt: object) -> bool:
    """Whether it is a list of messages, and not a text or token ids."""
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def as_messages(messages: Messages) -> list[dict[str, Any]]:
    """A copy that can be changed down to the parts of each message. A str is one from the user."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    copies = []
    for message in messages:
        if not isinstance(message, Mapping):
            raise TypeError("messages must be a list of dicts, each with a role and content")
        copies.append(dict(message))
        if isinstance(parts := message.get("content"), list | tuple):
            copies[-1]["content"] = [dict(x) if isinstance(x, Mapping) else x for x in parts]
    return copies


def _image_parts(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for message in messages:
        parts = message.get("content")
        for part in parts if isinstance(parts, list) else []:
            if isinstance(part, dict) and part.get("type") == "image":
                yield part


def _put_before_text(images: list[Image], messages: list[dict[str, Any]]) -> None:
    asked = [message for message in messages if message.get("role") == "user"]
    if not asked:
        raise ArgumentError("there are images, but no message from the user")
    content = asked[-1].get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    asked[-1]["content"] = [{"type": "image", "image": image} for image in images] + parts


def with_images(messages: Messages, images: Images) -> list[dict[str, Any]]:
    """A copy in which each image is a part that holds an Image.

    `images` fill the parts that name no image, or else go before the user's last text.
    """
    copies, given, empty = as_messages(messages), as_images(images), []
    for part in _image_parts(copies):
        sources = [part.pop(key) for key in _IMAGE_SOURCES if part.get(key) is not None]
        if sources:
            part["image"] = as_image(sources[0])
        else:
            empty.append(part)
    if given and not empty:
        _put_before_text(given, copies)
    elif len(given) != len(empty):
        raise ArgumentError(
            f'{len(empty)} image parts have no "image" of their own, and {len(given)} were given'
        )
    for part, image in zip(empty, given, strict=False):
        part["image"] = image
    return copies


def images_in(messages: list[dict[str, Any]]) -> list[Image]:
    """Those of a result of `with_images`, in order."""
    return [part["image"] for part in _image_parts(messages)]


def as_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()


def for_template(messages: Messages) -> bytes:
    """JSON, in which an image part only marks a place."""
    copies = as_messages(messages)
    for part in _image_parts(copies):
        for key in _IMAGE_SOURCES:
            part.pop(key, None)
    return as_json(copies)
