/** Undo `pack` in viewer/_packing.py. */
export async function unpack(text, ArrayType = Uint8Array) {
  const stream = new Response(fromBase64(text)).body;
  const inflated = stream.pipeThrough(new DecompressionStream("deflate"));
  return new ArrayType(await new Response(inflated).arrayBuffer());
}

function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return bytes;
}
