// A message: a little-endian uint32, a JSON header of that length, and the tensors that it lists.
// A tensor is {dtype, shape, data}, with a typed array of its elements.

export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  complex64: Float32Array,
};

// `read(count)` gives the next bytes, in a buffer of their own.
export function decode(read) {
  const length = new DataView(read(4).buffer).getUint32(0, true);
  const message = JSON.parse(new TextDecoder().decode(read(length)));
  message.tensors = message.tensors.map(({ dtype, shape, bytes }) => {
    const data = new (ARRAYS[dtype] ?? Uint8Array)(read(bytes).buffer);
    return { dtype, shape, data };
  });
  return message;
}

// Gives its parts, in order.
export function encode({ tensors = [], ...fields }) {
  const listed = tensors.map(({ dtype, shape, data }) => ({ dtype, shape, bytes: data.byteLength }));
  const header = new TextEncoder().encode(JSON.stringify({ ...fields, tensors: listed }));
  return [Uint32Array.of(header.length), header, ...tensors.map((tensor) => tensor.data)].map(
    (part) => new Uint8Array(part.buffer, part.byteOffset, part.byteLength),
  );
}
