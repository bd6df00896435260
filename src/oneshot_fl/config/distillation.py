"""The settings of the methods that distil the clients' ensemble into one student."""

from typing import Annotated

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section


class StudentSettings(Section):
    epochs: Integer = Field(200, ge=1, le=100_000)
    """The student's epochs. It is scored after each."""
    batch_size: Integer = Field(256, ge=2)
    """Images per step."""
    lr: Real = Field(0.1, gt=0)
    """The student's starting rate."""
    temperature: Real = Field(20.0, gt=0)
    """Softens the ensemble's and the student's predictions."""


class FedDFSettings(StudentSettings):
    epochs: Integer = Field(25, ge=1, le=100_000)
    """The student's epochs. It is scored after each."""
    batch_size: Integer = Field(128, ge=2)
    """Images per step."""
    lr: Real = Field(1e-3, gt=0)
    """The student's starting rate, for Adam."""
    temperature: Real = Field(1.0, gt=0)
    """Softens the ensemble's and the student's predictions."""
    steps: Integer = Field(400, ge=1)
    """The student's steps per epoch."""
    dataset: str | None = None
    """Another dataset, whose labels are not read. Unset: `cifar100`, or `cifar10` for that task."""
    images: Annotated[int, Field(ge=1), NUMBER] | None = None
    """Size of a random subset of its training images. Unset: all of them."""


class GeneratorSettings(StudentSettings):
    noise: Integer = Field(256, ge=1)
    """Length of the generator's input."""
    generator_width: Integer = Field(128, ge=2, le=1024)
    """Channels of the generator's first two maps. Its third has half as many."""
    generator_lr: Real = Field(1e-3, gt=0)
    """The generator's rate, for Adam."""


class DaflSettings(GeneratorSettings):
    noise: Integer = Field(512, ge=1)
    """Length of the generator's input."""
    steps: Integer = Field(400, ge=1)
    """The student's steps per epoch."""
    student_steps: Integer = Field(5, ge=1)
    """The student's steps for each of the generator's."""


class AdiSettings(StudentSettings):
    steps: Integer = Field(400, ge=1)
    """The student's steps per epoch."""
    image_steps: Integer = Field(1000, ge=1)
    """Steps on each epoch's new batch of images."""
    image_lr: Real = Field(0.1, gt=0)
    """The pixels' rate, for Adam."""


class DenseSettings(GeneratorSettings):
    lr: Real = Field(0.005, gt=0)
    """The student's rate."""
    generator_steps: Integer = Field(30, ge=1)
    """Steps of each epoch's new generator."""
    passes: Integer = Field(1, ge=1)
    """The student's passes over the pool in each epoch."""


class CoBoostingSettings(DenseSettings):
    batch_size: Integer = Field(128, ge=2)
    """Images per step."""
    lr: Real = Field(0.01, gt=0)
    """The student's starting rate."""
    temperature: Real = Field(4.0, gt=0)
    """Softens the ensemble's and the student's predictions."""
