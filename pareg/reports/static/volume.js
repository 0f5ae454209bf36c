// Volumes of 8-bit codes: unpacking, projecting a slab, and colouring. Nothing here touches the page.
// A volume is {shape, codes}. All volumes fill one box, so a place is given as a share of each of its three sides.
"use strict";

const DISPLAY_GAMMA = 1.4; // Codes are square roots, so this shows the signal to the power of 0.7.
const MOST_GAIN = 4; // Or a slab that holds only noise would look like tissue.
const MAP_COLOURS = [[40, 96, 215], [170, 175, 180], [255, 225, 30]]; // Blue to yellow needs no red or green cones.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const otherAxes = axis => [0, 1, 2].filter(other => other !== axis);
const strides = shape => [shape[1] * shape[2], shape[2], 1];

async function unpack({ shape, sheets }) {
  const codes = new Uint8Array(shape[0] * shape[1] * shape[2]);
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  let filled = 0;
  for (const sheet of sheets) {
    const picture = Object.assign(new Image(), { src: sheet });
    await picture.decode();
    Object.assign(context.canvas, { width: picture.width, height: picture.height });
    context.drawImage(picture, 0, 0);
    const pixels = context.getImageData(0, 0, picture.width, picture.height).data;
    for (let at = 0; at < pixels.length; at += 4) codes[filled++] = pixels[at];
  }
  return { shape, codes };
}

// The slices [first, end) of `count` in a slab, whose centre and thickness are shares of the side. There is at least one.
function slabSlices(count, centre, thickness) {
  const size = clamp(Math.round(thickness * count), 1, count);
  const first = clamp(Math.floor(centre * count - size / 2 + 0.5), 0, count - size);
  return [first, first + size];
}

// The greatest code along each ray through the slices.
function project({ shape, codes }, axis, [first, end]) {
  const [height, width] = otherAxes(axis).map(other => shape[other]);
  const values = new Uint8Array(height * width);
  const from = [0, 0, 0], to = [...shape], step = [0, 0, 0];
  [from[axis], to[axis]] = [first, end];
  otherAxes(axis).forEach((other, place) => step[other] = place ? 1 : width);
  const [left, right, along] = [from[2], to[2], step[2]];
  for (let i = from[0]; i < to[0]; i++) {
    for (let j = from[1]; j < to[1]; j++) {
      const source = (i * shape[1] + j) * shape[2];
      for (let k = left, target = i * step[0] + j * step[1] + left * along; k < right; k++, target += along) {
        if (codes[source + k] > values[target]) values[target] = codes[source + k];
      }
    }
  }
  return { height, width, values };
}

// The place of the brightest voxel in the slices, within `reach` (a share of each side) of the ray through `place`.
function brightestNear({ shape, codes }, axis, slices, place, reach) {
  const ranges = shape.map((count, side) => side === axis ? slices : slabSlices(count, place[side], 2 * reach[side]));
  let best = 0, found = null;
  for (let i = ranges[0][0]; i < ranges[0][1]; i++) {
    for (let j = ranges[1][0]; j < ranges[1][1]; j++) {
      for (let k = ranges[2][0]; k < ranges[2][1]; k++) {
        const code = codes[(i * shape[1] + j) * shape[2] + k];
        if (code > best) [best, found] = [code, [i, j, k]];
      }
    }
  }
  return found && found.map((index, side) => (index + 0.5) / shape[side]);
}

// The indices of a mask's voxels, three numbers for each.
function listVoxels({ shape, codes }) {
  const [slice, row] = strides(shape), indices = [];
  for (let at = 0; at < codes.length; at++) {
    if (codes[at] > 127) indices.push(Math.floor(at / slice), Math.floor(at / row) % shape[1], at % row);
  }
  return { shape, indices: Uint16Array.from(indices) };
}

// Along each ray, of a map's codes on the listed voxels, the one furthest from `neutral`; 0 where there is none.
function projectWorst({ shape, indices }, map, neutral, axis, [first, end]) {
  const [down, across] = otherAxes(axis), [height, width] = [shape[down], shape[across]];
  const values = new Uint8Array(height * width);
  const [slices, rows, columns] = strides(map.shape).map((stride, side) =>
    Uint32Array.from({ length: shape[side] }, (_, index) => stride * Math.floor(index * map.shape[side] / shape[side])));
  for (let at = 0; at < indices.length; at += 3) {
    if (indices[at + axis] < first || indices[at + axis] >= end) continue;
    const code = map.codes[slices[indices[at]] + rows[indices[at + 1]] + columns[indices[at + 2]]];
    const target = indices[at + down] * width + indices[at + across];
    if (code && (!values[target] || Math.abs(code - neutral) > Math.abs(values[target] - neutral))) values[target] = code;
  }
  return { height, width, values };
}

// From code to grey level. Of what is in view, the 5th percentile is black and the 99.7th white, so that a deep vessel
// is as bright as any. The view is {down, right}, each with its `start` and `span` as shares of that side.
function greyLevels({ height, width, values }, { down, right }, brightness) {
  const [top, bottom] = slabSlices(height, down.start + down.span / 2, down.span);
  const [left, end] = slabSlices(width, right.start + right.span / 2, right.span);
  const counts = new Uint32Array(256);
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < end; column++) counts[values[row * width + column]]++;
  }
  const percentile = share => {
    let below = 0;
    return counts.findIndex(count => (below += count) >= share * (bottom - top) * (end - left));
  };
  const black = percentile(0.05), span = Math.max(percentile(0.997) - black, 255 / MOST_GAIN);
  return Uint8ClampedArray.from(counts, (_, code) => 255 * 2 ** brightness * (Math.max(code - black, 0) / span) ** DISPLAY_GAMMA);
}

// The first projection in green and the second in magenta; the same one twice is grey.
function greenMagenta(first, second, view, brightness) {
  const picture = new ImageData(first.width, first.height), pixels = picture.data;
  const [green, magenta] = [first, second].map(projection => greyLevels(projection, view, brightness));
  for (let at = 0; at < first.values.length; at++) {
    pixels[4 * at] = pixels[4 * at + 2] = magenta[second.values[at]];
    pixels[4 * at + 1] = green[first.values[at]];
    pixels[4 * at + 3] = 255;
  }
  return picture;
}

function mapColour(share) {
  const place = share * (MAP_COLOURS.length - 1), stop = Math.min(Math.floor(place), MAP_COLOURS.length - 2);
  return MAP_COLOURS[stop].map((low, channel) => low + (place - stop) * (MAP_COLOURS[stop + 1][channel] - low));
}

// A projected map in its colours, and transparent where it is unknown.
function coloured({ height, width, values }) {
  const picture = new ImageData(width, height);
  const colours = Array.from({ length: 255 }, (_, step) => [...mapColour(step / 254), 255]);
  values.forEach((code, at) => code && picture.data.set(colours[code - 1], 4 * at));
  return picture;
}

// At most about `count` round numbers between two ends, which may come in either order.
function roundTicks(ends, count) {
  const [low, high] = [Math.min(...ends), Math.max(...ends)], least = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(least)), step = power * [1, 2, 5, 10].find(factor => factor * power >= least);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => Number(((first + at) * step).toPrecision(10)));
}
