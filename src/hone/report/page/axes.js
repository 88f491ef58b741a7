
// An axis has `share`, which takes a value to 0..1, and `ticks`, each a value and its label.

function roundTicks(low, high, wanted, smallestGap) {
  const rough = high / wanted - low / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(power * ([1, 2, 5].find((each) => each * power >= rough) ?? 10), smallestGap);
  const first = Math.ceil(low / gap);
  return Array.from({ length: wanted + 1 }, (_, i) => (first + i) * gap)
    .filter((value) => value <= high)
    .map((value) => [value, formatTick(value, gap)]);
}

function stepAxis([low, high], wanted) {
  if (low === high) [low, high] = [low - 1, high + 1];
  return {
    share: (step) => (step - low) / (high - low),
    stepAt: (share) => low + share * (high - low),
    ticks: roundTicks(low, high, wanted, 1),
  };
}

function linearAxis(low, high) {
  const margin = high / 20 - low / 20 || Math.abs(high) / 10 || 1;
  const [bottom, top] = [low - margin, high + margin];
  return {
    share: (value) => (value / 2 - bottom / 2) / (top / 2 - bottom / 2),
    ticks: roundTicks(bottom, top, 6, 0),
  };
}

function logarithmicAxis(low, high) {
  const exponents = linearAxis(Math.log10(low), Math.log10(high));
  const decades = Math.log10(high) - Math.log10(low);
  const share = (value) => exponents.share(Math.log10(value));
  let ticks = linearAxis(low, high).ticks;
  if (decades >= 1) {
    const stride = Math.ceil(decades / 5);
    const first = Math.floor(Math.log10(low) / stride);
    ticks = Array.from({ length: 7 }, (_, i) => 10 ** ((first + i) * stride))
      .flatMap((power) => (decades < 2.5 ? [power, 2 * power, 5 * power] : [power]))
      .filter(Number.isFinite)
      .map((value) => [value, formatTick(value, value)]);
  }
  return { share, ticks: ticks.filter(([value]) => share(value) >= 0 && share(value) <= 1) };
}
