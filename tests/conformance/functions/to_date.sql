-- TO_DATE and its kin, on a date with and without a time.
SELECT s,
  TO_DATE(s) AS d, TO_DATE(s, 'yyyy-MM-dd') AS patterned, DATE_FORMAT(s, 'dd') AS spelt, CONVERT_TZ(s, 'UTC', 'Asia/Tokyo') AS moved
FROM (VALUES
  ('2024-03-05'),
  ('2024-3-5 10:00:00')) AS t (s);
