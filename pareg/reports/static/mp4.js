// H.264 from the browser's own encoder, in the plainest MP4 file (ISO/IEC 14496-12), which slide programs play.
"use strict";

const CODEC = "avc1.420028"; // Baseline profile, level 4.0: up to 1920 by 1088 pixels, and frames in display order.
const BITS_PER_PIXEL = 0.6, KEY_FRAME_EVERY = 25;

const words = (...values) => values.flatMap(value => [value >>> 24, value >>> 16 & 255, value >>> 8 & 255, value & 255]);
const letters = text => [...text].map(letter => letter.charCodeAt(0));
const zeros = count => Array(count).fill(0);

function box(type, ...parts) {
  const content = parts.flat();
  return words(8 + content.length).concat(letters(type), content);
}

// `samples` are the frames as {bytes, key}, and `configuration` the encoder's avcC record. One tick of time is one frame.
function mp4File(samples, configuration, width, height, rate) {
  const count = samples.length, sizes = samples.map(sample => sample.bytes.length);
  const keys = samples.flatMap((sample, at) => sample.key ? [at + 1] : []);
  const identity = words(0x10000, 0, 0, 0, 0x10000, 0, 0, 0, 0x40000000);
  const head = box("ftyp", letters("isom"), words(512), letters("isomavc1mp41"))
    .concat(words(sizes.reduce((sum, size) => sum + size, 8)), letters("mdat"));
  const format = box("avc1", words(0, 1), zeros(16), words(width << 16 | height, 72 << 16, 72 << 16, 0), [0, 1], zeros(32),
    [0, 24, 255, 255], box("avcC", [...configuration]));
  const table = box("stbl",
    box("stsd", words(0, 1), format),
    box("stts", words(0, 1, count, 1)),
    box("stss", words(0, keys.length, ...keys)),
    box("stsc", words(0, 1, 1, count, 1)),
    box("stsz", words(0, 0, count, ...sizes)),
    box("stco", words(0, 1, head.length)));
  const media = box("mdia",
    box("mdhd", words(0, 0, 0, rate, count, 0x55c40000)),
    box("hdlr", words(0, 0), letters("vide"), zeros(13)),
    box("minf", box("vmhd", words(1, 0, 0)), box("dinf", box("dref", words(0, 1), box("url ", words(1)))), table));
  const movie = box("moov",
    box("mvhd", words(0, 0, 0, rate, count, 0x10000, 0x1000000, 0, 0), identity, zeros(24), words(2)),
    box("trak", box("tkhd", words(3, 0, 0, 1, 0, count, 0, 0, 0, 0), identity, words(width << 16, height << 16)), media));
  return new Blob([Uint8Array.from(head), ...samples.map(sample => sample.bytes), Uint8Array.from(movie)], { type: "video/mp4" });
}

// A video of `count` frames at `rate` a second. `await paint(index)` puts a frame on the canvas, whose sides are even.
async function encodeVideo(canvas, count, rate, paint) {
  const { width, height } = canvas, samples = [];
  const settings = { codec: CODEC, width, height, framerate: rate, bitrate: Math.round(BITS_PER_PIXEL * width * height * rate) };
  if (!window.VideoEncoder || !(await VideoEncoder.isConfigSupported(settings)).supported) {
    throw new Error("this browser has no H.264 encoder for this page; open the file in Chrome, Edge or Safari");
  }
  let configuration;
  const encoder = new VideoEncoder({
    output(chunk, about) {
      const bytes = new Uint8Array(chunk.byteLength);
      chunk.copyTo(bytes);
      samples.push({ bytes, key: chunk.type === "key" });
      configuration ??= new Uint8Array(about.decoderConfig.description);
    },
    error() {}, // It closes the encoder, so that the next call throws.
  });
  encoder.configure(settings);
  for (let index = 0; index < count; index++) {
    await paint(index);
    const frame = new VideoFrame(canvas, { timestamp: 1e6 * index / rate, duration: 1e6 / rate });
    encoder.encode(frame, { keyFrame: index % KEY_FRAME_EVERY === 0 });
    frame.close();
    if (index % KEY_FRAME_EVERY === KEY_FRAME_EVERY - 1) await encoder.flush(); // Or raw frames would pile up in memory.
  }
  await encoder.flush();
  encoder.close();
  return mp4File(samples, configuration, width, height, rate);
}
