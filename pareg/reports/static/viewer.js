// The pair viewer: two linked pictures of one slab. The form holds the state, but for the place in view.
"use strict";

(async () => {
  const BLINK_MS = 600, CANVAS_WIDTH = 1000, FEWEST_VOXELS = 24, CLICK_PIXELS = 5, CLICKED_SLAB = 7;
  const ASPECTS = [0.8, 1.8]; // A thin side view still gets a box that is high enough to zoom into.
  const section = document.getElementById("viewer"), form = section.querySelector("form"), controls = form.elements;
  const data = JSON.parse(document.getElementById("viewer-data").textContent), { axes, unit } = data;
  const canvases = { overlay: document.getElementById("overlay"), map: document.getElementById("map") };
  const solid = axes[0].voxels > 1, scratch = document.createElement("canvas");
  const short = value => String(Number(value.toPrecision(3)));
  const remembered = make => {
    const made = new Map();
    return key => made.get(key) ?? made.set(key, make(key)).get(key);
  };
  const volume = remembered(unpack), vesselVoxels = listVoxels(await unpack(data.mask));
  let centre = [0.5, 0.5, 0.5], blinking = null, drawing = false, stale = false;

  const viewAxis = () => Number(controls.axis.value);
  const thickness = () => axes[viewAxis()].voxels ** (controls.slab.value - 1); // From one voxel to all, evenly in its logarithm.
  const slicesOf = ({ shape }) => slabSlices(shape[viewAxis()], centre[viewAxis()], thickness());
  const coordinate = (axis, share) => axes[axis].ends[0] + share * (axes[axis].ends[1] - axes[axis].ends[0]);
  const rounded = (axis, share) => coordinate(axis, share).toFixed(clamp(Math.ceil(0.5 - Math.log10(axes[axis].length / axes[axis].voxels)), 0, 6));

  // What is in view: down and across, the axis and where the view starts and how far it reaches, as shares of that side.
  function view() {
    const sides = otherAxes(viewAxis()), [height, width] = sides.map(axis => axes[axis].length);
    const aspect = clamp(width / height, ...ASPECTS), across = Math.max(width, height * aspect) / 2 ** controls.zoom.value;
    const [down, right] = [across / aspect / height, across / width].map((span, side) => ({
      axis: sides[side], span, start: span >= 1 ? (1 - span) / 2 : clamp(centre[sides[side]] - span / 2, 0, 1 - span),
    }));
    return { aspect, down, right };
  }

  const projections = new Map();
  async function projection(name) {
    const packed = data.contents[controls.content.value][name], whole = await volume(packed);
    const slices = slicesOf(whole), key = [viewAxis(), ...slices].join();
    if (projections.get(packed)?.key !== key) projections.set(packed, { key, ...project(whole, viewAxis(), slices) });
    return projections.get(packed);
  }

  function paint(canvas, layers) {
    const { aspect, down, right } = view(), context = canvas.getContext("2d");
    Object.assign(canvas, { width: CANVAS_WIDTH, height: Math.round(CANVAS_WIDTH / aspect) });
    const box = ([top, left], [height, width]) => [
      (left - right.start) / right.span * canvas.width, (top - down.start) / down.span * canvas.height,
      width / right.span * canvas.width, height / down.span * canvas.height,
    ];
    for (const picture of layers) {
      Object.assign(scratch, { width: picture.width, height: picture.height }).getContext("2d").putImageData(picture, 0, 0);
      context.imageSmoothingEnabled = picture.width * right.span > CANVAS_WIDTH / 6; // Up close, voxels keep their edges.
      context.imageSmoothingQuality = "high";
      context.drawImage(scratch, ...box([0, 0], [1, 1]));
    }
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 3 }).setLineDash([12, 8]);
    const axis = viewAxis(), [first, end] = slabSlices(axes[axis].voxels, centre[axis], thickness()).map(slice => slice / axes[axis].voxels);
    for (const region of data.regions) {
      const low = region.centre.map((middle, side) => middle - region.size[side] / 2);
      if (low[axis] > end || low[axis] + region.size[axis] < first) continue;
      context.strokeRect(...box([low[down.axis], low[right.axis]], [region.size[down.axis], region.size[right.axis]]));
    }
  }

  function labelAxes(figure) {
    const { down, right } = view(), marks = [];
    for (const [direction, side, { axis, start, span }] of [["x", "left", right], ["y", "top", down]]) {
      const ends = [start, start + span].map(share => coordinate(axis, share));
      const inside = [Math.max(start, 0), Math.min(start + span, 1)];
      for (const value of roundTicks(inside.map(share => coordinate(axis, share)), Math.max(7 * (inside[1] - inside[0]) / span, 1))) {
        const mark = Object.assign(document.createElement("span"), { className: `tick ${direction}`, textContent: value });
        const percent = 100 * (value - ends[0]) / (ends[1] - ends[0]);
        Object.assign(mark.style, side === "left" ? { left: `${percent}%` } : { bottom: `${100 - percent}%` });
        marks.push(mark);
      }
      figure.querySelector(`.${direction}-title`).textContent = `${axes[axis].name} (${unit})`;
    }
    figure.querySelector(".marks").replaceChildren(...marks);
  }

  async function drawMap(fixed) {
    const map = data.maps[controls.map.value], code = value => 1 + 254 * (value - map.low) / (map.high - map.low);
    const worst = projectWorst(vesselVoxels, await volume(map.codes), code(map.neutral), viewAxis(), slicesOf(vesselVoxels));
    paint(canvases.map, [greenMagenta(fixed, fixed, view(), -2), coloured(worst)]);
    const [ramp, ...labels] = section.querySelector(".colour-bar").children;
    ramp.style.background = `linear-gradient(to right, ${MAP_COLOURS.map(colour => `rgb(${colour})`)})`;
    const texts = [`${map.low ? "≤ " : ""}${short(map.low)}`, short((map.low + map.high) / 2), `≥ ${short(map.high)}`];
    labels.forEach((label, at) => label.textContent = `${texts[at]} ${map.unit}`);
  }

  function describe() {
    const axis = viewAxis(), count = axes[axis].voxels, shown = data.contents[controls.content.value].fixed.shape[axis];
    const [first, end] = slabSlices(shown, centre[axis], thickness()).map(slice => slice / shown);
    const voxels = Math.round((end - first) * count);
    const slab = `${axes[axis].name} from ${rounded(axis, first)} to ${rounded(axis, end)} ${unit}`;
    const depth = voxels === count ? `All depths along ${axes[axis].name}` : `A slab of ${voxels} voxel${voxels > 1 ? "s" : ""}, ${slab}`;
    const zoom = `${short(2 ** controls.zoom.value)}× zoom; ${data.resolution[controls.content.value]}`;
    controls.state.value = solid ? `${depth}; ${zoom}.` : `${zoom}.`;
    Object.assign(controls.depth, { max: count - 1, value: Math.floor(centre[axis] * count) });
    const moving = controls.stage.value === "after" ? "after registration" : "before registration";
    const titles = { both: `Both scans, ${moving}`, fixed: "The fixed scan", moving: `The moving scan, ${moving}` };
    document.getElementById("overlay-title").textContent = titles[controls.scan.value];
  }

  async function drawOnce() {
    const fixed = await projection("fixed"), moving = await projection(controls.stage.value);
    const scans = { both: [fixed, moving], fixed: [fixed, fixed], moving: [moving, moving] }[controls.scan.value];
    if (stale) return;
    section.style.setProperty("--aspect", view().aspect);
    section.classList.toggle("zoomed", controls.zoom.value > 0);
    paint(canvases.overlay, [greenMagenta(...scans, view(), Number(controls.brightness.value))]);
    if (data.maps.length) await drawMap(fixed);
    section.querySelectorAll("figure").forEach(labelAxes);
    describe();
  }

  // Changes that come while a volume is being unpacked are drawn afterwards, once.
  async function draw() {
    stale = true;
    if (drawing) return;
    section.ariaBusy = drawing = true;
    while (stale) {
      stale = false;
      await drawOnce();
    }
    section.ariaBusy = drawing = false;
  }

  function setSlab(voxels) {
    controls.slab.value = Math.log(voxels) / Math.log(Math.max(axes[viewAxis()].voxels, 2));
  }

  function blink(button, choice, values) {
    const starts = button.ariaPressed !== "true";
    clearInterval(blinking);
    controls.blinkStage.ariaPressed = controls.blinkScan.ariaPressed = false;
    [controls.stage.value, controls.scan.value] = ["after", "both"];
    const flip = () => {
      choice.value = values[choice.value === values[0] ? 1 : 0];
      draw();
    };
    if (!starts) return draw();
    button.ariaPressed = true;
    blinking = setInterval(flip, BLINK_MS);
    flip();
  }

  function placeOf(event) {
    const box = event.target.getBoundingClientRect(), { down, right } = view(), place = [...centre];
    place[down.axis] = down.start + down.span * (event.clientY - box.top) / box.height;
    place[right.axis] = right.start + right.span * (event.clientX - box.left) / box.width;
    return place;
  }

  function pan(downward, rightward) {
    const { down, right } = view();
    for (const [{ axis, start, span }, share] of [[down, downward], [right, rightward]]) {
      centre[axis] = clamp(start + span * (0.5 + share), 0, 1);
    }
    draw();
  }

  async function goTo(event) {
    const place = placeOf(event).map(share => clamp(share, 0, 1)), { down, right } = view(), reach = [0, 0, 0];
    const whole = await volume(data.contents.vessels.fixed), box = event.target.getBoundingClientRect();
    [reach[down.axis], reach[right.axis]] = [CLICK_PIXELS * down.span / box.height, CLICK_PIXELS * right.span / box.width];
    centre = brightestNear(whole, viewAxis(), slicesOf(whole), place, reach) ?? place;
    if (solid && thickness() * axes[viewAxis()].voxels > 2 * CLICKED_SLAB) setSlab(CLICKED_SLAB);
    controls.zoom.value = Math.max(controls.zoom.value, controls.zoom.max / 2);
    draw();
  }

  function showRegion(region) {
    centre = [...region.centre];
    setSlab(Math.max(region.size[viewAxis()] * axes[viewAxis()].voxels, 1));
    controls.zoom.value = 0;
    const { down, right } = view();
    controls.zoom.value = Math.log2(Math.min(down.span / region.size[down.axis], right.span / region.size[right.axis]) / 1.5);
    section.scrollIntoView();
    draw();
  }

  function showAll() {
    centre = [0.5, 0.5, 0.5];
    [controls.zoom.value, controls.slab.value, controls.brightness.value] = [0, 1, 0];
    draw();
  }

  for (const canvas of Object.values(canvases)) {
    let pressed = null, last = null;
    canvas.onpointerdown = event => {
      pressed = last = event;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => {
      const place = placeOf(event);
      const named = otherAxes(viewAxis()).reverse().map(axis => `${axes[axis].name} = ${rounded(axis, place[axis])}`);
      controls.pointer.value = `At ${named.join(", ")} ${unit}.`;
      if (!last) return;
      if (pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > CLICK_PIXELS) pressed = null;
      if (pressed) return;
      pan((last.clientY - event.clientY) / canvas.clientHeight, (last.clientX - event.clientX) / canvas.clientWidth);
      last = event;
    };
    canvas.onpointerup = canvas.onpointercancel = event => {
      if (pressed && event.type === "pointerup") goTo(event);
      pressed = last = null;
    };
    canvas.onwheel = event => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      const before = placeOf(event);
      controls.zoom.value -= Math.sign(event.deltaY) * controls.zoom.step;
      const after = placeOf(event), { down, right } = view();
      pan(...[down, right].map(({ axis, span }) => (before[axis] - after[axis]) / span));
    };
    canvas.onkeydown = event => {
      const step = { ArrowUp: [-0.1, 0], ArrowDown: [0.1, 0], ArrowLeft: [0, -0.1], ArrowRight: [0, 0.1] }[event.key];
      if (!step) return;
      event.preventDefault();
      pan(...step);
    };
  }

  form.oninput = ({ target }) => {
    if (target === controls.depth) {
      centre[viewAxis()] = (target.valueAsNumber + 0.5) / axes[viewAxis()].voxels;
      if (thickness() === 1) setSlab(axes[viewAxis()].voxels / 8); // Or moving it would change nothing.
    }
    draw();
  };
  controls.blinkStage.onclick = () => blink(controls.blinkStage, controls.stage, ["before", "after"]);
  controls.blinkScan.onclick = () => blink(controls.blinkScan, controls.scan, ["fixed", "moving"]);
  controls.whole.onclick = showAll;
  for (const button of document.querySelectorAll("[data-region]")) {
    button.onclick = () => showRegion(data.regions[button.dataset.region]);
  }
  controls.zoom.max = Math.max(Math.ceil(Math.log2(Math.max(...axes.map(axis => axis.voxels)) / FEWEST_VOXELS)), 1);
  if (solid) controls.axis.value = axes.reduce((thinnest, axis, at) => axis.length < axes[thinnest].length ? at : thinnest, 0);
  addEventListener("pageshow", draw);
  draw();
})();
