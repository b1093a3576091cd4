// One input of the demo page: the recorded array, or the visitor's numbers or image.
import { onGrid, sizeOf } from "../replay.js";
import { ARRAYS } from "../runtime/wire.js";

const MOST_SHOWN = 2048;
// How a channel's byte becomes the model's value.
const PIXELS = {
  "0 to 1": (byte) => byte / 255,
  "-1 to 1": (byte) => byte / 127.5 - 1,
  "0 to 255": (byte) => byte,
  "ImageNet's mean and deviation": (byte, channel) => (byte / 255 - [0.485, 0.456, 0.406, 0][channel]) / [0.229, 0.224, 0.225, 1][channel],
};

/** A number with its first digits, or a whole one in full. */
export const brief = (value, digits = 4) => String(typeof value === "bigint" || Number.isInteger(value) ? value : +value.toPrecision(digits));

/** Where the axes of an image stand, if the shape can hold one. Any axes before them are a batch. */
function imageLayout(shape) {
  const [a, b, c] = [-3, -2, -1].map((axis) => shape.at(axis));
  if ([1, 3, 4].includes(c) && a >= 8 && b >= 8) return { height: a, width: b, channels: c, isLast: true };
  if ([1, 3, 4].includes(a) && b >= 8 && c >= 8) return { height: b, width: c, channels: a };
  return b === c && b >= 8 ? { height: b, width: c, channels: 1 } : null;
}

function numbersIn(text) {
  return text.split(/[\s,;()[\]]+/).filter(Boolean).map((word) => {
    const number = { true: 1, false: 0 }[word.toLowerCase()] ?? Number(word);
    if (Number.isNaN(number)) throw new Error(`"${word}" is not a number.`);
    return number;
  });
}

export class Field {
  /** Whether the visitor has left the recorded array as it is. */
  isRecorded = true;

  constructor(port, array) {
    this.element = document.querySelector("#field").content.firstElementChild.cloneNode(true);
    const find = (selector) => this.element.querySelector(selector);
    const [shape, numbers, file, pixels, canvas] = [".shape", "textarea", "[type=file]", "select", "canvas"].map(find);
    Object.assign(this, { port, array, shape, numbers, file, pixels, canvas });
    const values = onGrid(array.data, port.grid);
    find("legend").textContent = numbers.ariaLabel = `${port.name}: ${port.grid ? "float32" : port.dtype} (${port.shape.join(", ")})`;
    shape.value = array.shape.join(", ");
    shape.parentElement.style.display = port.shape.every(Number.isInteger) ? "none" : "";
    numbers.value = values.length > MOST_SHOWN ? "" : Array.from(values, (value) => brief(value)).join(" ");
    numbers.placeholder = `The ${values.length} recorded numbers. Paste your own in their place.`;
    find(".image").hidden = !imageLayout(array.shape);
    pixels.append(...Object.keys(PIXELS).map((name) => new Option(name)));
    pixels.value = values.some((x) => x > 16) ? "0 to 255" : values.some((x) => x < 0) ? "-1 to 1" : "0 to 1";
    shape.oninput = () => (this.isRecorded = false);
    numbers.oninput = () => ([this.isRecorded, file.value, canvas.hidden] = [false, "", true]);
    file.onchange = () => ([this.isRecorded, numbers.value, numbers.placeholder] = [false, "", "The image's pixels."]);
  }

  /** Gives { dtype, shape, data }, or throws what is wrong with the visitor's input. */
  async read() {
    if (this.isRecorded) return this.array;
    const { name, dtype } = this.port;
    try {
      const shape = numbersIn(this.shape.value);
      const values = this.file.files.length ? await this.#pixels(shape) : numbersIn(this.numbers.value);
      const count = values.length / (dtype === "complex64" ? 2 : 1);
      // If one size is free, the count of the numbers settles it.
      const free = this.port.shape.flatMap((size, axis) => (Number.isInteger(size) ? [] : [axis]));
      const rest = sizeOf(this.port.shape.filter(Number.isInteger));
      if (free.length === 1 && count && count % rest === 0) shape[free[0]] = count / rest;
      if (count !== sizeOf(shape)) throw new Error(`The shape (${shape.join(", ")}) needs ${sizeOf(shape)} numbers, not ${count}.`);
      this.shape.value = shape.join(", ");
      return { dtype, shape, data: this.#typed(values) };
    } catch (cause) {
      throw new Error(`${name}: ${cause.message}`, { cause });
    }
  }

  #typed(values) {
    const { dtype, grid } = this.port;
    if (grid) {
      const count = 256 ** ARRAYS[dtype].BYTES_PER_ELEMENT;
      const least = dtype.startsWith("u") ? 0 : -count / 2;
      return ARRAYS[dtype].from(values, (x) => Math.min(Math.max(Math.round(x / grid[0]) + grid[1], least), least + count - 1));
    }
    const data = ARRAYS[dtype].from(values, /int64/.test(dtype) ? BigInt : Number);
    const isLost = (x, i) => Number(data[i]) !== x || (dtype === "bool" && x > 1);
    const lost = /float|complex/.test(dtype) ? undefined : values.find(isLost);
    if (lost !== undefined) throw new Error(`${lost} is not ${dtype}.`);
    return data;
  }

  /** The image, stretched to the shape and repeated over its batch. */
  async #pixels(shape) {
    const layout = imageLayout(shape);
    if (!layout) throw new Error(`The shape (${shape.join(", ")}) cannot hold an image.`);
    const { height, width, channels, isLast } = layout;
    const context = Object.assign(this.canvas, { height, width, hidden: false }).getContext("2d");
    context.imageSmoothingQuality = "high";
    context.drawImage(await createImageBitmap(this.file.files[0]), 0, 0, width, height);
    const [{ data }, area] = [context.getImageData(0, 0, width, height), width * height];
    return Array.from({ length: sizeOf(shape) }, (_, i) => {
      const channel = (isLast ? i : Math.floor(i / area)) % channels;
      const at = 4 * ((isLast ? Math.floor(i / channels) : i) % area);
      const grey = Math.round(0.299 * data[at] + 0.587 * data[at + 1] + 0.114 * data[at + 2]);
      return PIXELS[this.pixels.value](channels === 1 ? grey : data[at + channel], channel);
    });
  }
}
