// The movie player. Its slider runs over all frames, like the strip below it, and rests only on those that the page holds.
"use strict";

(() => {
  const VIDEO = { width: 1920, height: 1080, text: 44, gap: 16 }; // In pixels: the most room, a line of text, a margin.
  const section = document.getElementById("player"), controls = section.querySelector("form").elements;
  const { film, numbers, faults, errors, damage, start, frames, interval } =
    JSON.parse(document.getElementById("player-data").textContent);
  const figures = [...section.querySelectorAll(".screens figure")];
  let index = 0, timer = null;

  function moment(at) {
    const seconds = interval ? `, ${Number((numbers[at] * interval).toPrecision(5))} s` : "";
    return `Frame ${numbers[at]}${seconds}`;
  }

  function show(at) {
    index = at;
    controls.position.value = numbers[at];
    controls.position.ariaValueText = controls.moment.value = moment(at);
    controls.error.value = errors[at] === null ? "" : `estimated error ${errors[at]} px`;
    for (const stage in film) document.getElementById(stage).src = film[stage][at];
    for (const label of section.querySelectorAll(".fault")) label.hidden = !label.classList.contains(faults[at]);
    section.querySelector(".damage").replaceChildren(...damage[at].map(sides => {
      const strip = document.createElement("i");
      strip.style.inset = sides.map(percent => `${percent}%`).join(" ");
      return strip;
    }));
  }

  // An arrow key moves the slider by one frame, and the picture then by one of those that are held.
  function follow() {
    const wanted = controls.position.valueAsNumber, distance = at => Math.abs(numbers[at] - wanted);
    const nearest = numbers.reduce((best, _, at) => distance(at) < distance(best) ? at : best, 0);
    const stepped = distance(index) === 1 ? index + wanted - numbers[index] : nearest;
    show(Math.min(stepped, numbers.length - 1));
  }

  function play(on) {
    clearInterval(timer);
    timer = on ? setInterval(() => show((index + 1) % numbers.length), 1000 / controls.rate.value) : null;
    controls.play.textContent = on ? "Pause" : "Play";
  }

  // Each picture's box in the video. Above it stands a line with its name, and below it one with its scale bar.
  function videoLayout() {
    const { text, gap } = VIDEO, stacked = section.querySelector(".stacked") !== null, [rows, columns] = stacked ? [2, 1] : [1, 2];
    const aspects = figures.map(figure => Number(figure.style.getPropertyValue("--aspect")));
    const room = { width: (VIDEO.width - gap) / columns - gap, height: (VIDEO.height - text) / rows - 2 * text };
    const height = Math.min(room.height, room.width / Math.max(...aspects));
    const width = Math.max(height * Math.max(...aspects), 10 * text);
    const boxes = aspects.map((aspect, at) => {
      const [row, column] = stacked ? [at, 0] : [0, at];
      return [gap + column * (width + gap), text + row * (height + 2 * text), height * aspect, height];
    });
    const even = size => 2 * Math.floor(size / 2);
    return { boxes, width: even(gap + columns * (width + gap)), height: even(text + rows * (height + 2 * text)) };
  }

  async function paintVideo(context, boxes, at) {
    const { text, gap } = VIDEO, { width, height } = context.canvas;
    const pictures = figures.map(figure => Object.assign(new Image(), { src: film[figure.querySelector("img").id][at] }));
    await Promise.all(pictures.map(picture => picture.decode()));
    Object.assign(context, { fillStyle: "#000", font: `${0.6 * text}px system-ui, sans-serif`, textBaseline: "middle" });
    context.fillRect(0, 0, width, height);
    figures.forEach((figure, side) => {
      const [left, top, across, down] = boxes[side], bar = figure.querySelector(".scale-bar");
      const length = across * parseFloat(bar.style.width) / 100, fault = faults[at] && figure.querySelector(`.fault.${faults[at]}`);
      context.drawImage(pictures[side], left, top, across, down);
      context.fillStyle = fault ? "#f2c230" : "#fff";
      context.fillText(`${figure.querySelector("figcaption").textContent}   ${fault?.textContent ?? ""}`, left, top - text / 2);
      context.fillStyle = "#fff";
      context.fillRect(left, top + down + text / 2 - 2, length, 5);
      context.fillText(bar.textContent, left + length + gap / 2, top + down + text / 2);
    });
    const skips = numbers.length < frames ? `   (${numbers.length} of ${frames} frames shown)` : "";
    context.fillText(moment(at) + skips, gap, height - text / 2);
    controls.saving.value = `Encoding ${at + 1} of ${numbers.length}…`;
  }

  async function save() {
    const { boxes, width, height } = videoLayout(), canvas = Object.assign(document.createElement("canvas"), { width, height });
    controls.save.disabled = true;
    try {
      const context = canvas.getContext("2d");
      const video = await encodeVideo(canvas, numbers.length, Number(controls.rate.value), at => paintVideo(context, boxes, at));
      Object.assign(document.createElement("a"), { href: URL.createObjectURL(video), download: "before-and-after.mp4" }).click();
      controls.saving.value = "Saved as before-and-after.mp4.";
    } catch (error) {
      controls.saving.value = `Not saved: ${error.message}.`;
    }
    controls.save.disabled = false;
  }

  controls.play.onclick = () => play(!timer);
  controls.rate.onchange = () => play(Boolean(timer));
  controls.position.oninput = follow;
  controls.save.onclick = save;
  addEventListener("pageshow", () => show(index));
  show(start);
})();
