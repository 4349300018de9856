"""Lowers once what a model's layers repeat, and gives each repetition the same kernels on its own buffers.

A graph is lowered for every new size of its inputs, so this decides how long the first call at a size takes.
"""

cimport cython

from glueball.backends.buffer cimport Block, Buffer
from glueball.backends.buffer_planning cimport KernelCall, note_uses


@cython.final
cdef class Lowered:
    """All that a lowering has done to a builder."""

    cdef list operands, made  # blocks
    cdef list packed_inputs, steps, conversions, results


@cython.final
cdef class Repeats:
    cdef object builder
    cdef dict known

    def __init__(self, builder):
        self.builder, self.known = builder, {}

    def lower(self, signature, operands, lowering, *args):
        """`lowering(*args)`. Those with one `signature` have to do the same to their `operands`."""
        cdef dict numbers = {}
        key = signature, self.situation(list(operands), numbers)
        cdef Lowered lowered = self.known.get(key)
        if lowered is not None:
            return self.repeat(lowered, dict(zip(lowered.operands, numbers)))
        builder = self.builder
        first_block, first_packed, first_step = len(builder.blocks), len(builder.packed_inputs), len(builder.steps)
        lowered = Lowered()
        lowered.results = list(lowering(*args))
        lowered.operands, lowered.made = list(numbers), builder.blocks[first_block:]
        lowered.packed_inputs, lowered.steps = builder.packed_inputs[first_packed:], builder.steps[first_step:]
        conversions = builder.conversions
        lowered.conversions = [(x, dict(conversions[x])) for x in lowered.operands + lowered.made if x in conversions]
        self.known[key] = lowered
        return lowered.results

    cdef tuple situation(self, list buffers, dict numbers):
        """All that a lowering can learn about these buffers. It numbers the blocks that the lowering can reach."""
        cdef Buffer buffer
        cdef list facts = []
        constants, frozen, all_conversions = self.builder.constant_blocks, self.builder.frozen, self.builder.conversions
        for buffer in buffers:
            block = buffer.block
            if block in constants:  # which the lowering may also ask for by its values
                facts.append(buffer)
                continue
            if block not in numbers:
                numbers[block] = len(numbers)
                conversions = all_conversions.get(block)
                facts.append((block.nbytes, block.is_scratch, block in frozen, tuple(conversions or ())))
                if conversions:
                    buffers.extend(conversions.values())
            facts.append((numbers[block], buffer.offset, buffer.shape, buffer.strides, buffer.dtype))
        return tuple(facts)

    cdef list repeat(self, Lowered lowered, dict own):
        """`own` has the block that stands for each of the lowering's."""
        cdef Block block
        cdef KernelCall step, again
        builder = self.builder
        cdef list steps = builder.steps, blocks = builder.blocks
        cdef dict conversions = builder.conversions
        for block in lowered.made:
            own[block] = Block(block.nbytes, block.is_scratch)
            blocks.append(own[block])
        for block, sources, key, program in lowered.packed_inputs:
            own[block] = builder.packed_input([own[source] for source in sources], key, program)
        for step in lowered.steps:
            again = KernelCall.__new__(KernelCall)
            again.kernel, again.label, again.is_idle_in_place = step.kernel, builder.label, step.is_idle_in_place
            again.reads, again.writes = all_moved(step.reads, own), all_moved(step.writes, own)
            again.in_place = [(moved(read, own), moved(written, own)) for read, written in step.in_place]
            note_uses(builder.uses, again, len(steps))
            steps.append(again)
        for block in lowered.operands:
            conversions.pop(own[block], None)
        for block, converted in lowered.conversions:
            conversions[own[block]] = {key: moved(buffer, own) for key, buffer in converted.items()}
        return all_moved(lowered.results, own)


cdef inline Buffer moved(Buffer buffer, dict own):
    return buffer.on(own.get(buffer.block, buffer.block))


cdef list all_moved(list buffers, dict own):
    return [moved(buffer, own) for buffer in buffers]
