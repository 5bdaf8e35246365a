// Image-shaped rows, and the heat map of their scores.
import { byId, kindOf, make, short, withSign } from "./dom.js";
import { reveal } from "./fields.js";
import { model } from "./state.js";

// Heat maps lie on white in either theme, so these are the light theme's colours.
const COLOURS = { positive: [213, 94, 0], negative: [0, 114, 178], size: [0, 158, 115] };
const OUTLINE = 0.12;
const LONGEST_SIDES = 4;

const decoded = (base64) => Uint8ClampedArray.from(atob(base64), (character) => character.charCodeAt(0));

function canvasOf(pixels, ariaLabel) {
  const { width, height } = model.image;
  const canvas = make("canvas", { width, height, role: "img", ariaLabel });
  canvas.getContext("2d").putImageData(new ImageData(pixels, width, height), 0, 0);
  canvas.style.aspectRatio = Math.min(Math.max(width / height, 1 / LONGEST_SIDES), LONGEST_SIDES);
  return canvas;
}

export const picture = (base64, label) => canvasOf(decoded(base64), label);

// Over a faint copy of the image.
function heatMap({ scores, limit }, image, side) {
  const pixels = decoded(image);
  scores.forEach((score, n) => {
    const strength = Math.min(Math.abs(score) / limit, 1);
    COLOURS[kindOf(score, side)].forEach((colour, channel) => {
      const faint = 255 - OUTLINE * (255 - pixels[4 * n + channel]);
      pixels[4 * n + channel] = faint + strength * (colour - faint);
    });
  });
  return canvasOf(pixels, "Heat map of the scores");
}

function scale({ limit, colours }, { signed, side }) {
  const ramp = make("div", { className: "ramp" });
  const stops = colours ?? [...(signed ? [COLOURS[kindOf(-1, side)]] : []), [255, 255, 255], COLOURS[kindOf(1, side)]];
  ramp.style.background = `linear-gradient(to right, ${stops.map((colour) => `rgb(${colour})`)})`;
  const ends = signed ? [`≤ ${withSign(-limit)}`, `≥ ${withSign(limit)}`] : ["0", `≥ ${short(limit)}`];
  return [ramp, make("div", { className: "heading" }, ...ends.map((end) => make("span", {}, end)))];
}

function revealPixel({ offsetX, offsetY, target }) {
  const { width, height, columns } = model.image;
  const cell = (offset, extent, count) => Math.min(Math.max(Math.floor((offset / extent) * count), 0), count - 1);
  const column = columns[cell(offsetY, target.clientHeight, height) * width + cell(offsetX, target.clientWidth, width)];
  reveal([column], model.features[column].name);
}

// The server draws an image file and its map.
function showPhotographs(photographs, direction) {
  const figure = (src, alt, ...caption) =>
    make("figure", {}, make("img", { src, alt }), make("figcaption", { className: "note" }, ...caption));
  byId("pictures").replaceChildren(
    figure(photographs.row, "The image"),
    figure(photographs.heat, "Heat map of the scores", ...scale(photographs, direction), "Scores per patch, smoothed"),
  );
}

export function showPictures({ pictures, photographs, ...direction }) {
  byId("pictures").hidden = !pictures && !photographs;
  if (photographs) showPhotographs(photographs, direction);
  if (!pictures) return;
  const { row, heat } = pictures;
  const figure = (canvas, ...caption) => {
    canvas.addEventListener("click", revealPixel);
    return make("figure", {}, canvas, make("figcaption", { className: "note" }, ...caption));
  };
  byId("pictures").replaceChildren(
    figure(picture(row, "The row as an image"), "The row, with any edits"),
    ...(heat ? [figure(heatMap(heat, row, direction.side), ...scale(heat, direction))] : []),
  );
}
